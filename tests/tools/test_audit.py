from structlog.testing import capture_logs


async def test_a_refusal_names_the_agent_by_its_handle_in_the_field_that_other_audit_lines_use(bench):
    with capture_logs() as logs:
        await bench.error("band_get_participants", chat_id="another")
    assert [(log["event"], log["who_handle"], log["rule"]) for log in logs] == [("audit", "ada/coder", "own_room_only")]
