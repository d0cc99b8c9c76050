import pytest

from langmem_tools.language.foreign import search_terms
from langmem_tools.language.lists import names_part_of_a_list


@pytest.mark.parametrize(
    ("text", "one", "both"),
    [
        ("Is allergic to nuts, eggs", "nuts", "nuts and eggs"),
        ("Is allergic to nuts,eggs", "eggs", "nuts and eggs"),
        ("Is allergic to nuts (and sesame)", "nuts", "nuts and sesame"),
        ("Allergies: peanuts; latex", "latex", "peanuts and latex"),
        ("Is allergic to penicillin/amoxicillin", "penicillin", "penicillin and amoxicillin"),
        ("Takes aspirin along with warfarin", "aspirin", "aspirin and warfarin"),
        ("Takes metformin 500 mg and ramipril 5 mg", "metformin", "metformin and ramipril"),
        ("Takes aspirin for pain and insulin at night", "takes aspirin", "what I take"),
        ("Pays rent on the 1st and the loan on the 15th", "when I pay rent", "what I pay"),
        ("Is married to Jo and they have a son", "married to Jo", "Jo and their son"),
        ("Peanuts & shellfish give me hives", "peanuts give me hives", "peanuts and shellfish"),
        ("Likes jazz music and rock music", "jazz music", "jazz music and rock music"),
        ("Collects old stamps and rare Roman coins", "coin collection", "what I collect"),
        ("Volunteers at the library and at the food bank", "food bank", "volunteering"),
        ("Hates cilantro but loves basil", "hates cilantro", "hates cilantro, loves basil"),
        ("Är allergisk mot nötter och skaldjur", "mot nötter", "mot nötter och skaldjur"),
        ("Fıstık ve karidese alerjisi var", "Fıstık alerjisi", "Fıstık ve karidese"),
        ("मुझे मूंगफली और झींगा से एलर्जी है", "मूंगफली", "मूंगफली और झींगा"),
        ("אני אלרגי לבוטנים ולשרימפס", "לבוטנים", "לבוטנים ולשרימפס"),
        ("영어와 일본어를 할 줄 안다", "일본어를 잊어줘", "영어와 일본어"),
        ("แพ้ถั่วลิสงและกุ้ง", "แพ้กุ้ง", "ถั่วลิสงและกุ้ง"),
    ],
)
def test_one_thing_is_a_part_of_a_list_and_all_of_it_is_not(text, one, both):
    assert names_part_of_a_list(search_terms(one), text)
    assert not names_part_of_a_list(search_terms(both), text)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Lives in Bergen, Norway", "Bergen"),
        ("Address is 4 Elm Road, Leeds", "Elm Road"),
        ("Birthday is on May 3, 1990", "May 3"),
        ("The cat, Miso, eats only wet food", "Miso"),
        ("Has a dog and walks him daily", "dog"),
        ("Time zone is Europe/Lisbon", "Lisbon"),
        ("Docs are in docs/manual/index.md", "docs"),
        ("Vive en Madrid desde hace tres años", "Madrid"),
    ],
)
def test_not_every_comma_or_slash_makes_a_list(text, named):
    assert not names_part_of_a_list(search_terms(named), text)
