"""Proofs and conditions of webhooks' deliveries."""

import hmac
import json
from hashlib import sha256
from urllib.parse import urlencode

import pytest

from band_opencode.bridge.webhooks import deliveries
from band_opencode.settings.values import conditions

PAYLOAD = {"run": {"branch": "band/coder/fix", "failed": True}, "sender": "renovate[bot]"}


def test_a_standard_webhook_is_accepted_while_it_is_recent():
    """The values are the test vector of the specification's own libraries."""
    secret, body, at = "whsec_" + "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}', 1614265330
    signatures = "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
    headers = {
        "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
        "webhook-timestamp": str(at),
        "webhook-signature": signatures,
    }
    assert deliveries.is_authentic(headers, body, secret, at + 60)
    assert not deliveries.is_authentic(headers, body, secret, at + 600)
    for change in ({"webhook-id": "another"}, {"webhook-timestamp": "soon"}, {"webhook-signature": ""}):
        assert not deliveries.is_authentic(headers | change, body, secret, at)
    assert deliveries.id_of(headers, "") == deliveries.id_of({"webhook-id": headers["webhook-id"]}, "")


def test_giteas_form_is_signed_by_its_json():
    text = json.dumps(PAYLOAD | {"title": "a + b & é"}, ensure_ascii=False)
    headers = {"x-hub-signature-256": "sha256=" + hmac.digest(b"the secret", text.encode(), sha256).hex()}
    body = urlencode({"payload": text}).encode()
    assert deliveries.is_authentic(headers, body, "the secret", 0)
    assert not deliveries.is_authentic(headers, body + b"%20", "the secret", 0)
    assert deliveries.payload_of(body) == json.loads(text)


@pytest.mark.parametrize(
    ("when", "unmet"),
    [
        ({"$event": ["push", "workflow_run"], "run": {"failed": True}}, None),
        ({"$event": "push"}, "$event"),
        ({"$event": {"not": "workflow_*"}}, "$event"),
        ({"run.branch": {"not": ["main", "band/*"]}}, "run.branch"),
        ({"run.branch": {"not": "band"}, "absent": {"not": "*"}}, None),
        ({"sender": {"not": "*[bot]"}}, "sender"),
        ({"run.branch": "band/*"}, "run.branch"),
    ],
)
def test_conditions(when, unmet):
    assert deliveries.unmet_condition(PAYLOAD, "workflow_run", conditions(when)) == unmet
