import pytest

from band_opencode.runtimes.api1.stored_copy import MAX_PARTS, StoredCopy

PROMPT = {"id": "msg_2", "role": "user", "time": {}}
STEP = {"id": "msg_3", "role": "assistant", "parentID": "msg_2", "time": {}}
FINISHED = STEP | {"time": {"completed": 1}}


def message(info):
    return "message.updated.1", {"info": info}


def part(id, message_id, text=""):
    return "message.part.updated.1", {"part": {"id": id, "messageID": message_id, "text": text}}


TURN = [
    message(PROMPT),
    part("prt_1", "msg_2", "Hello?"),
    ("session.updated.1", {}),
    message(STEP),
    message({"id": "msg_1", "role": "user"}),  # an earlier prompt's summary
    part("prt_2", "msg_3"),
    part("prt_2", "msg_3", "Hello."),
    message(FINISHED),
]


def copied(changes, without=range(0), first_id="msg_2"):
    copy = StoredCopy("msg_2")
    for number, (type, data) in enumerate(changes):
        if number not in without:
            copy.note({"seq": 40 + number, "type": type, "data": data})
    return [(each["info"], [p["text"] for p in each["parts"]]) for each in copy.between(first_id, "msg_3")]


def test_the_changes_add_up_to_the_messages():
    assert copied(TURN) == [(PROMPT, ["Hello?"]), (FINISHED, ["Hello."])]
    assert copied(TURN, first_id="msg_3") == [(FINISHED, ["Hello."])]


def test_there_is_no_copy_if_any_stretch_of_changes_is_missing():
    stretches = [range(start, end + 1) for start in range(len(TURN)) for end in range(start, len(TURN))]
    assert [stretch for stretch in stretches if copied(TURN, without=stretch)] == []


def test_a_late_update_of_the_prompt_is_not_taken_for_its_beginning():
    assert copied([message(PROMPT), *TURN[3:]]) == []


@pytest.mark.parametrize(
    "unusual",
    [
        [message({"id": "msg_4", "role": "user", "time": {}})],
        [message(FINISHED | {"id": "msg_4"})],
        [message(FINISHED | {"parentID": "msg_1"})],
        [message(FINISHED | {"id": "msg_0"})],
        [("message.part.removed.1", {})],
        [("message.updated.2", {"info": FINISHED})],
        [part(f"prt_3{number}", "msg_3") for number in range(MAX_PARTS)],
    ],
    ids=[
        "another prompt",
        "a later step",
        "another's step",
        "a clock set back",
        "a removal",
        "a new format",
        "too long",
    ],
)
def test_there_is_no_copy_after_anything_unusual(unusual):
    assert copied([*TURN, *unusual]) == []
