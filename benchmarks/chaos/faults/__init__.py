"""The faults. Each is injected at the wire or by a signal, and ends by itself or after a few requests."""

from collections.abc import Callable, Coroutine
from itertools import chain, zip_longest
from random import Random
from typing import Any

from benchmarks.chaos.faults import acp, band, bridge, model, serve

Fault = Callable[[Any, Random], Coroutine[Any, Any, None]]  # it takes the stage of its runtime

# Each group has its harshest first.
_REFUSALS = (
    band.refuse_every_call_with_a_page,
    band.remove_an_agent_and_add_it_again,
    band.fill_a_room,
    band.answer_without_success,
    band.refuse_the_key_on_an_idle_check,
    band.refuse_a_socket_upgrade,
    band.refuse_the_room_list,
    band.refuse_joins,
    model.make_the_provider_refuse,
)
_OUTAGES = (
    band.lose_receipts,
    band.drop_pushes,
    band.drop_sockets,
    band.take_band_down,
    band.make_band_fail,
    band.make_band_throttle,
)
_BRIDGE = (
    bridge.kill_bridge_before_a_receipt,
    bridge.kill_bridge,
    bridge.terminate_bridge,
    bridge.fill_the_disk,
    bridge.start_a_second_bridge,
)
_SERVE = (
    serve.kill_opencode,
    serve.swallow_a_prompt,
    serve.drop_the_event_stream,
    serve.reload_opencode,
    serve.kill_bridge_as_it_prompts,
    serve.lose_opencodes_answers,
    serve.mute_the_event_stream,
    serve.repeat_events_late,
    serve.delete_a_session,
)
_ACP = (acp.kill_a_rooms_process, acp.kill_every_process, acp.terminate_a_rooms_process, acp.freeze_a_rooms_process)


def _deck(of_runtime: tuple[Fault, ...]) -> tuple[Fault, ...]:
    """A run deals from the top, and starts over when it runs out. So a short one gets the harshest of each group."""
    return tuple(filter(None, chain(*zip_longest(_BRIDGE, of_runtime, _OUTAGES, _REFUSALS))))


DECKS = {"serve": _deck(_SERVE), "acp": _deck(_ACP)}
