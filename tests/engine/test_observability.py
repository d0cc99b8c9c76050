import io
import json
import logging
import subprocess
import sys

from langmem_tools import MemoryEngine, export_user, import_memories
from tests.support import ROOT

TRACED = """
import json, os
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from langmem_tools import MemoryEngine, NotFoundError

memory = MemoryEngine(":memory:")
provider, spans, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
memory.save("Keeps a quokka")
memory.search("quokka")
try:
    memory.get("quokka")
except NotFoundError:
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
memory.search("my pets")
done = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
print(json.dumps([done, json.loads(reader.get_metrics_data().to_json())]))
"""


def test_spans_and_metrics_follow_the_conventions_and_hold_no_text():
    # In a process of its own, since providers can be set only once.
    output = subprocess.check_output([sys.executable, "-c", TRACED], text=True, cwd=ROOT)
    assert "quokka" not in output
    spans, metrics = json.loads(output)
    save, search, failed, captured = (span["attributes"] for span in spans)
    assert save["gen_ai.operation.name"] == spans[0]["name"] == "upsert_memory"
    assert (search["langmem_tools.verb"], search["gen_ai.memory.record.count"]) == ("search", 1)
    assert (failed["error.type"], spans[2]["status"]["status_code"]) == ("NotFoundError", "ERROR")
    assert captured["gen_ai.memory.query.text"] == "my pets"
    assert "gen_ai.client.operation.duration" in json.dumps(metrics)


def test_the_audit_trail_says_who_did_what_to_which_id(clock, tmp_path, caplog):
    events = []
    caplog.set_level(logging.DEBUG, "langmem_tools")
    with MemoryEngine(":memory:", user_id="ann", clock=clock, on_event=events.append) as memory:
        old = memory.save("Lives in Manchester").memory.id
        clock.advance(days=60)
        new = memory.save("Moved to Edinburgh").memory.id
        memory.update(new, tags=["home"])
        memory.search("Edinburgh")
        memory.forget("Lives in Manchester", dry_run=True)
        memory.delete(old)
        export_user(memory, io.StringIO())
        memory.erase_user()
        (tmp_path / "notes.txt").write_text("Likes tea")
        import_memories(memory.bind(user_id="bob"), tmp_path / "notes.txt")
    *anns, bobs = events
    assert [(event.action, event.id) for event in anns] == [
        *(("saved", old), ("saved", new), ("ended", old), ("changed", new)),
        *(("erased", old), ("exported", new), ("erased", new)),
    ]
    assert (bobs.action, bobs.user_id, bobs.scope, bobs.at) == ("saved", "bob", "user", clock.now)
    assert f"ended {old}" in caplog.text and "search: " in caplog.text
    assert "Edinburgh" not in caplog.text


def test_a_failing_handler_does_not_undo_or_hide_a_write(caplog):
    with MemoryEngine(":memory:", on_event=lambda event: 1 / 0) as memory:
        assert memory.save("Likes tea").status == "created"
    assert "on_event failed with ZeroDivisionError" in caplog.text
