"""What is owed. An obligation does not pass with its date: it is then overdue."""

import re
from datetime import datetime

from langmem_tools.domain.validation import fold
from langmem_tools.models import MemoryRecord

_OWED = re.compile(
    r"""\b(?: due(?![ ]to) | (?:is|are)[ ]due | overdue | deadline | hand-in | payable | unpaid
    | outstanding | owe[sd]? | owing | promised | to-?do | remind(?:er|[ ]\w+[ ]to) | must
    | (?:committed|agreed|has|have|got|needs?|supposed)[ ]to
    | gotta | needs?[ ]\w+ing | (?:pay|renew|file|return)[ ](?:by|before)
    | (?:I|we|s?he|they)['’]d[ ](?!been).{0,80}\bby
    | (?:^|will[ ]|ll[ ]|should[ ])
        (?:pay|renew|send|submit|file|return|finish|fix|call|email|reply|sign|review|cancel|book)
        [ ].{0,80}\b(?:by|before)
    | (?:will|'ll|should)[ ](?:pay|renew|send|submit|file|return|fix|email|reply|cancel|book)
    | lent | borrowed )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# Being somewhere, or arriving, cannot be made up for later.
_HAPPENS = re.compile(
    r"""\b(?: (?:to|must|should|would|will)[ ]
        (?: attend | go(?![ ](?:out|live|through|over)) | come | fly | travel | leave | meet | see
          | visit | stay | join | host | speak | cover | babysit | work | drive | catch | arrive
          | be[ ](?:at|in(?![ ]by)|on|there|home|away|back) | not )
    | due[ ]to[ ](?:start|begin|open|land|retire|move|end|expire|the|an?)
    | (?:baby|twins|she|wife|train|bus|flight|plane|storm|rain|inspector|plumber|guests?)
        [ ](?:is[ ]|are[ ])?due
    | pregnant | expecting | due[ ]date[ ]for[ ]the[ ]baby )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_OCCASION = re.compile(
    r"\b(?:(?:is|am|are) \w+ing|until|appointment|meeting|dinner|lunch|party|wedding|interview)\b",
    re.IGNORECASE,
)


def is_owed(text: str, type: str) -> bool:
    """Whether a memory tells of something that someone has yet to do, pay or deliver."""
    sounds_owed = _OWED.search(text) or (fold(type) == "commitment" and not _OCCASION.search(text))
    return bool(sounds_owed) and not _HAPPENS.search(text)


def is_overdue(record: MemoryRecord, now: datetime) -> bool:
    """Whether an obligation's day is over in the zone of `now`, and nothing has ended it."""
    if record.due_at is None or (record.valid_until and record.valid_until <= now):
        return False
    is_late = record.due_at.astimezone(now.tzinfo).date() < now.date()
    return is_late and is_owed(record.content, record.type)
