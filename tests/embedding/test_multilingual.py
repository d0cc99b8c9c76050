"""The multilingual embedder, on sentences that none of its judges was fitted on."""

import os
import subprocess
import sys

import pytest

from langmem_tools import ConfigurationError, MemoryEngine, admin
from langmem_tools.embedding import resolve_embedder
from tests.support import contents

FACTS = [
    "Vivo en Granada",
    "Mein Hund heißt Wastl",
    "コーヒーより紅茶が好き",
    "Je suis allergique aux fraises",
    "Работаю архитектором",
    "Plays the trombone",
]


@pytest.fixture
def memory(clock):
    with MemoryEngine(":memory:", embedder="multilingual", clock=clock) as engine:
        yield engine


@pytest.mark.parametrize(
    ("message", "needed"),
    [
        ("Where do I live?", 0),
        ("búscame una farmacia cerca de casa", 0),
        ("¿cómo se llama mi perro?", 1),
        ("tea or coffee for me?", 2),
        ("Kann ich Erdbeerkuchen essen?", 3),
        ("私の仕事は何？", 4),
        ("de quel instrument je joue ?", 5),
    ],
)
def test_a_memory_is_recalled_from_any_language(memory, message, needed):
    memory.save_many(FACTS)
    assert FACTS[needed] in contents(memory.context(message).memories)


def test_english_has_the_default_embedders_vectors():
    one, other = (
        resolve_embedder(name).encode(["Plays the oboe"]) for name in (None, "multilingual")
    )
    assert (one[0].vector == other[0].vector).all()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Vivo en Granada", "Me he mudado a Vigo"),
        ("Lives in Granada", "Ich bin nach Bremen gezogen"),
        ("Je fais du tennis", "J'ai arrêté le tennis"),
    ],
)
def test_a_change_ends_the_old_fact(memory, first, second):
    memory.save(first)
    assert contents(memory.save(second).superseded) == [first]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Vivo en Granada", "Mi hermana se ha mudado a Vigo"),
        ("Vivo en Granada", "Tomás se ha mudado a Vigo"),
        ("Vivo en Granada", "Estoy pensando en mudarme a Vigo"),
        ("Tessa Brandt wohnt in Bremen", "Jonas Brandt ist nach Kiel gezogen"),
        ("Producción usa PostgreSQL 14", "Staging ahora usa PostgreSQL 16"),
        ("Je suis allergique aux fraises", "Je suis allergique aux kiwis"),
        ("妈妈每天吃降压药", "爸爸不再吃降压药了"),
        ("ギターを弾く", "最近ドラムも始めた"),
        ("Vive en Madrid", "Quiere mudarse a Sevilla"),
        ("Vive en Madrid", "Ahora trabaja en Sevilla"),
        ("Habla francés", "Ahora habla italiano"),
        ("Toma metformina", "Dejó de tomar ibuprofeno"),
        ("Usa Redis para sesiones", "Ya no usa Redis para colas"),
        ("Rechnung 1041 ist offen", "Rechnung 1042 ist jetzt bezahlt"),
        ("Принимает метформин", "Перестал принимать аспирин"),
        ("每天吃降压药", "不再吃安眠药了"),
        ("커피를 마신다", "술을 끊었다"),
    ],
)
def test_what_holds_beside_a_fact_does_not_end_or_hide_it(memory, first, second):
    memory.save(first)
    assert memory.save(second).superseded == []
    assert {first, second} <= {
        m.content for t in (first, second) for m in memory.context(t).memories
    }


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        ("olvida dónde vivo", 0),
        ("vergiss, wie mein Hund heißt", 1),
        ("forget my strawberry allergy", 3),
        ("olvida que toco el trombón", 5),
    ],
)
def test_forget_erases_what_is_named_in_any_language(memory, request_, named):
    memory.save_many(FACTS)
    forgotten = memory.forget(request_)
    assert (contents(forgotten.deleted), forgotten.words_only) == ([FACTS[named]], None)


@pytest.mark.parametrize(
    ("stored", "request_"),
    [
        ("Juega al pádel los martes", "la edad de mi hija"),
        ("Juega al pádel los martes", "No olvides que juego al pádel los martes"),
        ("Vivo en Granada", "olvida dónde vive mi madre"),
        ("Je suis allergique aux fraises", "oublie mon allergie aux chats"),
        ("妈妈每天吃降压药", "爸爸每天吃降压药"),
        ("Mi prima Elena trabaja en Correos", "olvida que mi cuñada trabaja en Correos"),
        ("Mag keinen Kaffee", "Mag Kaffee"),
        ("对花生和海鲜过敏", "忘掉我对花生过敏"),
        ("卵と小麦にアレルギーがある", "卵アレルギーのことは忘れて"),
        ("Es alérgico a las nueces y al marisco", "olvida mi alergia a las nueces"),
        ("Ist allergisch gegen Nüsse und Fisch", "vergiss meine Allergie gegen Nüsse"),
        ("Est allergique aux noix et au poisson", "oublie mon allergie aux noix"),
        ("Ist gegen Nüsse und Garnelen allergisch", "Vergiss meine Allergie gegen Nüsse"),
        ("Is allergisch voor noten en schaaldieren", "Vergeet mijn allergie voor noten"),
        ("땅콩과 새우에 알레르기가 있다", "땅콩 알레르기를 잊어줘"),
        ("Le operaron la rodilla izquierda", "olvida lo de la rodilla derecha"),
        ("Der ältere Bruder heißt Tim", "vergiss den Namen meines jüngeren Bruders"),
        ("Mein Hund heißt Wastl", "forget my cat"),
    ],
)
def test_forget_spares_a_look_alike(memory, stored, request_):
    memory.save(stored)
    assert memory.forget(request_).deleted == []


def test_an_occasion_passes_and_what_begins_or_is_owed_does_not(memory, clock):
    staying = ["Mañana empiezo a trabajar en Iberdrola", "Tengo que pagar la multa mañana"]
    for text in ("Mañana voy al oculista", *staying):
        assert memory.save(text).memory.due_at
    clock.advance(days=3)
    assert {r.content for r in memory.list_memories() if not r.valid_until} == set(staying)


def test_a_store_moves_to_it_and_then_opens_with_it_unasked(folder):
    with MemoryEngine(folder) as memory:
        memory.save_many(FACTS)
    with pytest.raises(ConfigurationError, match="reembed"):
        MemoryEngine(folder, embedder="multilingual")
    assert admin.reembed(folder, "multilingual") == len(FACTS)
    with MemoryEngine(folder) as memory:
        assert contents(memory.search("my dog's name", limit=1)) == [FACTS[1]]
    assert admin.repair(folder, dry_run=True).memories == len(FACTS)


OFFLINE = """
from langmem_tools import MemoryEngine

memory = MemoryEngine(":memory:", embedder="multilingual")
memory.save("Vivo en Granada")
print(len(memory.forget("olvida dónde vivo").deleted))
"""


def test_offline_it_comes_from_a_folder_and_else_says_how(tmp_path):
    english, multilingual = resolve_embedder(None), resolve_embedder("multilingual")
    english.encode(["Loads its files."])
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    env["LANGMEM_TOOLS_MODEL"] = str(english._files.tokenizer.parent)
    command = [sys.executable, "-c", OFFLINE]
    missing = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "set LANGMEM_TOOLS_MULTILINGUAL_MODEL" in missing.stderr
    env["LANGMEM_TOOLS_MULTILINGUAL_MODEL"] = str(multilingual.files.tokenizer.parent)
    assert subprocess.check_output(command, env=env, text=True) == "1\n"
