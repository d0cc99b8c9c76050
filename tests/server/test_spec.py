import subprocess
import sys


def test_schemathesis_finds_no_fault(site, memory, tmp_path, caplog):
    caplog.set_level("INFO", "langmem_tools.server")
    memory.save_many(["Likes tea", "Has a cat"])
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        headers = {{ Authorization = "Bearer {site.token()}" }}

        # Another user, so that Ann's memories stay for the other routes.
        [[operations]]
        include-name = "DELETE /me"
        headers = {{ Authorization = "Bearer {site.token("bob")}" }}
        """
    )
    options = {
        "checks": "all",
        # A schema cannot say what the engine refuses: blank text, secrets, scopes with no id.
        # And a memory with a tiny ttl is rightly gone by the next request.
        "exclude-checks": "positive_data_acceptance,ensure_resource_availability",
        "seed": 1,
        "max-examples": 10,
        "generation-database": "none",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/openapi.json"]
    command += [f"--{name}={value}" for name, value in options.items()]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "POST /memory 201" in caplog.text, "The run never got past the guard."
