"""Asks that nobody answers, or that outlive the bridge."""

from band_opencode.standins.model import Say
from tests.support.guards import echo_last_result, question
from tests.support.world import bash


async def test_modes_and_timeouts_hand_the_turn_back_to_the_model(world):
    automatic, expiring, lenient = world.chat, world.add_chat(), world.add_chat()
    world.config["agents"]["coder"]["rooms"] = {
        automatic.id: {"approval_mode": "auto_decline", "question_mode": "auto_reject"},
        lenient.id: {"approval_timeout_reply": "once"},
    }
    await world.start(approval_wait_timeout_s=0.3, question_wait_timeout_s=0.3)
    for chat, name in ((automatic, "automatic"), (expiring, "expiring"), (lenient, "lenient")):
        chat.say("work", bash(f"touch {name}"), question("Which?", "a"), echo_last_result)
    for chat in (automatic, expiring, lenient):
        assert "No answer is coming" in (await chat.hears("Result:")).text
    assert [path.name for path in world.project.iterdir()] == ["lenient"]
    assert len(automatic.texts()) == 1
    assert sum("expired" in text for text in expiring.texts()) == 2


async def test_asks_outlive_a_kill_with_the_expiry_that_they_were_given(world):
    patient, hasty = world.chat, world.add_chat()

    def give_time(patient_s, hasty_s):
        waits = {patient.id: patient_s, hasty.id: hasty_s}
        world.config["agents"]["coder"]["rooms"] = {id: {"approval_wait_timeout_s": s} for id, s in waits.items()}

    give_time(3600, 1)
    await world.start()
    approved = patient.say("go", bash("echo ran >> approved.log"), Say("approved"))
    await patient.hears("Request 1")
    expired = hasty.say("go", bash("echo ran >> expired.log"), Say("went without"))
    await hasty.hears("Request 1")

    give_time(0.001, 3600)  # an expiry worked out afresh would swap their fates
    await world.restart(kill=True)
    await hasty.hears("went without")
    assert await patient.command("approve 1") == "Approved request 1."
    assert [await patient.ended(approved), await hasty.ended(expired)] == ["replied", "replied"]
    assert "Request 1 expired, so it is declined." in hasty.texts()
    assert sum("may I" in text for text in patient.texts() + hasty.texts()) == 2
    assert [(path.name, path.read_text()) for path in world.project.glob("*.log")] == [("approved.log", "ran\n")]
