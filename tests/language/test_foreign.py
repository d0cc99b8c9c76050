"""Dates and words' endings in other languages, with the default embedder."""

import logging
from datetime import UTC, datetime

import pytest

from langmem_tools import MemoryEngine, OnnxEmbedder
from langmem_tools.language.detection import is_english
from langmem_tools.language.due import find_due
from tests.support import contents

WEDNESDAY = datetime(2026, 9, 9, 10, tzinfo=UTC)


@pytest.fixture
def memory(clock):
    clock.now = WEDNESDAY
    with MemoryEngine(":memory:", clock=clock) as engine:
        yield engine


@pytest.mark.parametrize(
    ("text", "due"),
    [
        ("Mañana tengo cita con el dentista a las 10:30", "09-10 10:30"),
        ("Cita con el notario el 3 de octubre", "10-03 00:00"),
        ("pasado mañana voy al médico", "09-11 00:00"),
        ("la semana que viene viajo a Roma", "09-14 00:00"),
        ("dentro de 3 días llega Julio", "09-12 00:00"),
        ("rendez-vous le 1er octobre à 14h30", "10-01 14:30"),
        ("dîner chez Paul après-demain", "09-11 00:00"),
        ("Zahnarzt am 3. Oktober um 9 Uhr", "10-03 09:00"),
        ("nächste Woche Dienstag ist die Prüfung", "09-15 00:00"),
        ("tenho prova na sexta-feira", "09-11 00:00"),
        ("domani ho il dentista", "09-10 00:00"),
        ("экзамен 3 октября", "10-03 00:00"),
        ("через 5 дней начинается отпуск", "09-14 00:00"),
        ("下周五开会", "09-18 00:00"),
        ("10月3日下午3点考试", "10-03 15:00"),
        ("明日は歯医者", "09-10 00:00"),
        ("来週の金曜日に飲み会", "09-18 00:00"),
        ("다음 주 금요일에 회식", "09-18 00:00"),
    ],
)
def test_a_plans_date_is_read(text, due):
    assert f"{find_due(text, WEDNESDAY, planned=True).at:%m-%d %H:%M}" == due


@pytest.mark.parametrize(
    "text",
    [
        "Toma café por la mañana",
        "Joggt jeden Morgen im Park",
        "El viernes pasado fui al cine",
        "Juega al pádel los martes",
        "Mi cumpleaños es el 3 de octubre",
        "Vive cerca del mar con Domingo",
        "Non bevo mai il caffè",
        "毎週金曜日にテニスをする",
    ],
)
def test_a_habit_a_name_or_the_past_is_not_due(text):
    assert find_due(text, WEDNESDAY, planned=False) is None


def test_a_plan_passes_and_what_may_last_keeps_its_date(memory, clock):
    memory.save("Mañana tengo cita con el dentista", type="plan")
    lasting = memory.save("Mañana empiezo a trabajar en Siemens").memory
    assert lasting.due_at.day == 10
    assert len(memory.context("¿Qué tengo mañana?").memories) == 2
    clock.advance(days=3)
    assert [record.content for record in memory.list_memories() if not record.valid_until] == [
        lasting.content
    ]


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ("Tiene dos habitaciones libres", "habitación"),
        ("Elle adore les chevaux", "cheval"),
        ("Hat zwei Häuser geerbt", "ein Haus"),
        ("Trabalha com crianças pequenas", "trabalhar"),
        ("Ha due gatti neri", "il gatto"),
        ("Гуляет с собакой по утрам", "собака"),
        ("اشتريت السيارة أمس", "سيارة"),
        ("קניתי את המכונית אתמול", "מכונית"),
        ("고양이를 키운다", "고양이"),
    ],
)
def test_a_word_is_found_in_another_form(memory, stored, query):
    others = ["Juega al pádel los martes", "Mag keinen Kaffee", "Работает в банке", "يعمل في بنك"]
    memory.save_many([stored, *others])
    assert contents(memory.search(query)) == [stored]


@pytest.mark.parametrize(
    "greeting", ["¡Hola! ¿Qué tal?", "buenas tardes", "muchas gracias", "hola"]
)
def test_a_greeting_recalls_nothing(memory, greeting):
    facts = ["Vive en Sevilla", "Su hija Ana tiene 4 años", "Juega al pádel", "Odia el cilantro"]
    memory.save_many(facts)
    assert memory.context(greeting).memories == []
    assert contents(memory.context("¿Cuántos años tiene mi hija?").memories) == [facts[1]]


def test_a_word_that_looks_foreign_still_finds_english_by_meaning(memory):
    memory.save_many(["Loves Japanese noodle soup", "Drives a van"])
    assert contents(memory.search("ramen")) == ["Loves Japanese noodle soup"]


def test_someone_who_saves_another_language_is_told_once(caplog):
    with MemoryEngine(":memory:", embedder=OnnxEmbedder()) as memory:
        memory.save_many(["Lives in São Paulo", "Loves crème brûlée"])
        assert not caplog.records
        for text in ("Vive en Sevilla con su hija", "Trabaja en un hospital"):
            memory.save(text)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING and 'embedder="multilingual"' in record.message


@pytest.mark.parametrize(
    "text", ["Dislikes golf", "We use Webpack", "Tessa Brandt moved to Kiel", "SHOP-4412", ""]
)
def test_foreign_names_do_not_make_a_text_foreign(text):
    assert is_english(text)


@pytest.mark.parametrize("text", ["I am a pilot.", "I am an alto.", "I dislike salami."])
def test_a_short_sentence_of_international_words_is_english(text):
    assert is_english(text)
