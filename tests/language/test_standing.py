import pytest

from langmem_tools.language.standing import bears_on_safety, is_wish_about_answers

WISHES = """
Don't sugarcoat things
Stop saying 'great question'
Always show the SQL before running it
Always answer in Spanish
Please reply in French from now on
Never use emojis
Keep answers short
Don't apologise so much
Be concise
Call me Sam
User prefers concise answers without preamble
Prefers responses in German
The user wants bullet points instead of paragraphs
Wants to be addressed as Dr Lee
Asked me to always respond in Italian
Doesn't like emojis
Answers should include a code example
Answers were too long; keep to three sentences
Use metric units
When I ask about code, explain step by step
The assistant should not give medical disclaimers
Speak Spanish to me
User prefers to communicate in Spanish
Never start with 'Great question'
User corrected me: do not use emojis
Responde siempre en español
"""
NO_WISHES = """
Prefers green tea
Likes Spanish food
Is learning Spanish
Prefers tabs over spaces
Answer key is in the drawer
Answer to the security question is Rex
Response time is 200 ms
Reply to the landlord about the boiler
Call me back on Friday
Wants an answer from the bank
Never answers the phone before nine
Prefers to reply to emails in the morning
Uses Postgres for billing
"""


@pytest.mark.parametrize("text", WISHES.strip().splitlines())
def test_wishes_about_answers(text):
    assert is_wish_about_answers(text)


@pytest.mark.parametrize("text", NO_WISHES.strip().splitlines())
def test_other_preferences(text):
    assert not is_wish_about_answers(text)


def test_health_and_safety():
    vital = ["Carries an EpiPen", "Takes warfarin", "Es alérgica al marisco", "对花生过敏"]
    vital += ["Uses a wheelchair", "Cannot swim", "Has a restraining order against Tom"]
    vital += ["bee stings could kill me", "Has G6PD deficiency, so no fava beans"]
    vital += ["Goes into shock if she eats sesame", "Has COPD and needs oxygen"]
    others = ["Budget is £500", "Never deploy on Fridays", "No meetings before ten"]
    assert list(filter(bears_on_safety, vital + others)) == vital
