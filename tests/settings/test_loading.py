import math
import os
import re
from pathlib import Path

import pytest

from band_opencode.core.errors import SetupError
from band_opencode.core.secrets import MASK, Secrets
from band_opencode.settings import load_settings, tables

ROOT = Path(__file__).parents[2]
KEY = "band_a_first-secret"
OTHER_KEY = "band_a_second-secret"
AGENT = f'[agents.coder]\napi_key = "{KEY}"\ndirectory = "/srv/project"\n'
KEYLESS = '[agents.coder]\ndirectory = "/srv/project"\n'
SECOND = '[agents.helper]\ndirectory = "/srv/project"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, agents=(), **environ):
        path = tmp_path / "config.toml"
        (tmp_path / "forge.token").write_text("a-token")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(path, agents=agents, environ={"HOME": str(tmp_path / "home"), **environ})

    return load


@pytest.fixture
def refusal(load):
    def refusal(*args, **kwargs):
        with pytest.raises(SetupError) as caught:
            load(*args, **kwargs)
        assert "secret" not in str(caught.value).split("config.toml")[-1]
        return str(caught.value)

    return refusal


@pytest.fixture
def no_config(tmp_path, monkeypatch):
    monkeypatch.setattr("band_opencode.settings.files.SYSTEM_CONFIG", tmp_path / "absent.toml")
    monkeypatch.chdir(tmp_path)
    return {"HOME": str(tmp_path)}


def key_of(settings, name="coder"):
    return settings.agents[name].api_key.get_secret_value()


def test_defaults(load, tmp_path):
    settings = load(AGENT)
    assert settings.band.ws_url == "wss://app.band.ai/api/v1/socket/websocket"
    assert settings.state_dir == tmp_path / "home/.local/state/band-opencode"
    assert (settings.acp.max_processes, settings.health.listen, settings.opencode.password) == (4, None, None)
    assert KEY not in repr(settings)
    assert load(AGENT, STATE_DIRECTORY="/one:/two").state_dir == Path("/one")


def test_a_key_alone_runs_one_agent_here(no_config, tmp_path):
    environ = no_config | {"BAND_API_KEY": KEY, "OPENCODE_TURN_TIMEOUT_S": "90", "BAND_REST_URL": ""}
    settings = load_settings(None, environ=environ)
    assert key_of(settings, "agent") == KEY
    assert settings.agents["agent"].policy.directory == str(tmp_path)
    assert settings.agents["agent"].policy.turn_timeout_s == 90
    assert list(load_settings(None, agents=["named"], environ=environ).agents) == ["named"]
    with pytest.raises(SetupError, match=r"^There is no config and no BAND_API_KEY. Run `band-opencode init`"):
        load_settings(None, environ=no_config)


def test_the_config_is_found_in_the_home_folder(no_config, tmp_path):
    (tmp_path / ".config/band-opencode").mkdir(parents=True)
    (tmp_path / ".config/band-opencode/config.toml").write_text(AGENT)
    assert list(load_settings(None, environ=no_config).agents) == ["coder"]


def test_each_layer_beats_the_one_before(load):
    text = f"""
        [defaults]
        narration = "quiet"
        variant = "from defaults"
        [defaults.rooms.r1]
        max_agent_turns = 3
        {AGENT}
        variant = "from the agent"
        model_id = "from the agent"
        workspace = "from the agent"
        [agents.coder.rooms.R1]
        workspace = "from the room"
        directory = "/srv/other"
    """
    agent = load(text, OPENCODE_MODEL_ID="from a variable", OPENCODE_WORKSPACE="from a variable").agents["coder"]
    room = agent.policy_for("r1")
    assert (room.narration, room.variant, room.model_id) == ("quiet", "from the agent", "from a variable")
    assert (room.workspace, room.directory, room.max_agent_turns) == ("from the room", "/srv/other", 3)
    assert agent.policy_for("r2") == agent.policy
    assert (agent.policy.workspace, agent.policy.max_agent_turns) == ("from a variable", 20)


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ('approval_mode = " Auto-Accept"', "approval_mode", "auto_accept"),
        ('question_mode = "auto reject"', "question_mode", "auto_reject"),
        ('approvers = "@ana, bo"', "approvers", ("@ana", "bo")),
        ('allowed_senders = "@ana"', "allowed_senders", ("@ana",)),
        ('allowed_senders = ""', "allowed_senders", ()),
        ('turn_timeout_s = "90"', "turn_timeout_s", 90),
        ('variant = ""', "variant", None),
        ('variant = "X-High"', "variant", "X-High"),
        ('fallback_send_agent_text = "no"', "fallback_send_agent_text", False),
    ],
)
def test_values_as_people_type_them(load, line, key, value):
    assert getattr(load(AGENT + line).agents["coder"].policy, key) == value


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(AGENT.replace("\n", "\r\n").encode("utf-8-sig")) == load(AGENT)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("~/code/", "home/code"), ("./a/../b", "b"), ("mon café/项目", "mon café/项目"), ("100% a&b#", "100% a&b#")],
)
def test_directories_need_not_exist(load, tmp_path, typed, meant):
    assert load(AGENT.replace("/srv/project", typed)).agents["coder"].policy.directory == str(tmp_path / meant)


@pytest.mark.parametrize(
    ("lines", "rest_url", "ws_url"),
    [
        ('rest_url = "https://b.test/"', "https://b.test", "wss://b.test"),
        ('rest_url = "HTTP://b.test:81/x/api/v1/agent/"', "http://b.test:81/x", "ws://b.test:81/x"),
        ('ws_url = "wss://w.test/api/v1/socket/"', "https://app.band.ai", "wss://w.test"),
        ('ws_url = "https://w.test"', "https://app.band.ai", "wss://w.test"),
    ],
)
def test_urls(load, lines, rest_url, ws_url):
    band = load(f"[band]\n{lines}\n{AGENT}").band
    assert (band.rest_url, band.ws_url) == (rest_url, f"{ws_url}/api/v1/socket/websocket")


@pytest.mark.parametrize(("typed", "meant"), [("9464", "127.0.0.1:9464"), ('"[::1]:80"', "[::1]:80"), ('""', None)])
def test_listen_addresses(load, typed, meant):
    assert load(f"[health]\nlisten = {typed}\n{AGENT}").health.listen == meant


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (AGENT + 'aproval-mode = "manual"', "aproval-mode is not a setting. The nearest is `approval_mode`"),
        (AGENT.replace("directory", "directroy"), "The nearest is `directory`"),
        (AGENT.replace("api_key", "apikey"), "The nearest is `api_key`"),
        (AGENT.replace("agents", "agent"), "The nearest is `agents`"),
        (AGENT.replace("agents.coder", "agents"), "Give the agent a name"),
        (AGENT.replace("[agents.coder]", "[[agents]]"), "agents must be a table"),
        (AGENT.replace("coder", '"../up"'), "needs another name"),
        (AGENT + 'state_dir = "x"', "wrong place. Move it to the top of the file"),
        (AGENT + 'model = "a/b"', "Set both `provider_id` and `model_id`"),
        (AGENT + f'approval_mode = "{KEY}"', "approval_mode must be one of: manual, auto_accept, auto_decline"),
        (AGENT + 'capabilities = ["mail"]', "chosen from: memory, contacts, tasks, files"),
        (AGENT + 'turn_timeout_s = "5m"', "turn_timeout_s must be a number"),
        (AGENT + "turn_timeout_s = true", "turn_timeout_s must be a number"),
        (AGENT + "turn_timeout_s = inf", "turn_timeout_s must be a finite number"),
        (AGENT + "daily_budget_usd = 0", "must be greater than 0"),
        (AGENT + 'mcp_server_name = "my_band"', "letters and digits"),
        (AGENT + 'custom_tools = ["tools.py"]', "module:function"),
        (AGENT + 'isolation = "Read-Only"', 'OpenCode cannot enforce it. Use "worktree"'),
        (AGENT + '[agents.coder.rooms.r]\nisolation = "read_only"', "rooms.r.isolation cannot be"),
        (AGENT + "[agents.coder.rooms.r]\ndaily_budget_usd = 1", "Move it to [agents.NAME]"),
        (AGENT.replace("project", "a%41b"), "rename the folder"),
        (AGENT.replace("/srv/project", "C:\\temp"), "control character"),
        (AGENT.replace('directory = "/srv/project"', ""), "has no directory"),
        (AGENT + 'api_key_env = "X"', "both api_key and api_key_env"),
        (AGENT.replace(KEY, f"Bearer {KEY}"), "holds spaces"),
        (AGENT + SECOND + f'api_key = "{KEY}"', "coder and helper have the same key"),
        (KEYLESS, "has no key"),
        ("", "Add an [agents.NAME] table"),
        (KEYLESS + 'api_key_env = "CODER_KEY"', "names CODER_KEY, which is not set"),
        (KEYLESS + f'api_key_env = "{KEY}"', "names a variable, which is not set"),
        (KEYLESS + 'api_key_file = "gone.key"', "gone.key): No such file"),
        (KEYLESS + f'api_key_file = "{KEY}-pasted-here"', "Cannot read agents.coder.api_key_file:"),
        ('[band]\nrest_url = "app.band.ai"\n' + AGENT, "must be a whole URL"),
        ('[opencode]\nbase_url = "http://me:secret@host"\n' + AGENT, "must not hold a login"),
        (AGENT + "[agents.coder.forge]\n", "has no token_file"),
        (AGENT + '[agents.coder.forge]\ntoken_file = "gone"\n', "forge.token_file"),
        (AGENT + '[agents.coder.forge]\ntoken_file = "forge.token"\nlabel = "agent"\n', "both label and room"),
        (AGENT + '[agents.coder.forge]\ntoken_file = "forge.token"\nurl = "https://git.example.com"\n', "has no kind"),
        (AGENT + "[agents.coder.forge]\npoll_s = 0.5\n", "forge.poll_s"),
        ('[opencode]\npassword = "secret"\n' + AGENT, "Use `password_file`"),
        ('[health]\nlisten = "localhost"\n' + AGENT, "a host and a port"),
        (AGENT.replace(f'"{KEY}"', KEY), "line 2"),
        (AGENT.encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * 1_000_001, "larger than 1 MB", id="huge"),
    ],
)
def test_one_mistake_is_one_line_with_its_fix(refusal, text, words):
    (line,) = refusal(text).splitlines()
    assert words in line


def test_all_mistakes_come_at_once(refusal):
    text = '[defaults]\nnarration = "loud"\n' + KEYLESS + "colour = 1\n" + SECOND + f'api_key = "{KEY}"'
    headline, *lines = refusal(text, agents=["coder", "nobody"], OPENCODE_APPROVAL_MODE="yes").splitlines()
    assert headline.endswith("has 5 mistakes:")
    starts = ["defaults.narration", "OPENCODE_APPROVAL_MODE", "agents.coder.colour", "There", "[agents.coder]"]
    assert [line.split()[0] for line in lines] == starts


def test_a_link_to_a_folder_that_opencode_would_misread_is_refused(refusal, tmp_path):
    (tmp_path / "link").symlink_to("a%25b")
    assert "rename the folder" in refusal(AGENT.replace("/srv/project", "link"))


def test_key_sources(load, tmp_path):
    (tmp_path / "coder.key").write_bytes(f"{KEY}\r\n".encode("utf-8-sig"))
    assert key_of(load(KEYLESS + 'api_key_file = "coder.key"')) == KEY
    assert key_of(load(KEYLESS + 'api_key_env = "MINE"', MINE=KEY, BAND_API_KEY=OTHER_KEY)) == KEY
    assert key_of(load(KEYLESS, CREDENTIALS_DIRECTORY=str(tmp_path))) == KEY
    assert key_of(load(AGENT, BAND_API_KEY=OTHER_KEY)) == OTHER_KEY
    assert key_of(load(AGENT + SECOND, agents=["coder"], BAND_API_KEY=OTHER_KEY)) == KEY


def test_credentials_stand_in_for_files_that_the_service_cannot_read(tmp_path):
    text = '[opencode]\npassword_file = "pw"\n[agents.coder]\napi_key_file = "k"\ndirectory = "work"'
    for name, content in {"config.toml": text, "coder.key": KEY, "opencode-password": "the password\n"}.items():
        (tmp_path / name).write_text(content)
    settings = load_settings(tmp_path / "hidden/band.toml", environ={"CREDENTIALS_DIRECTORY": str(tmp_path)})
    assert settings.secret_values() == [KEY, "the password"]
    assert settings.agents["coder"].policy.directory == str(tmp_path / "hidden/work")


def test_children_get_no_band_key(load):
    text = AGENT + SECOND + 'api_key_env = "HELPER"'
    private = {"HELPER": OTHER_KEY, "COPY": f"x={OTHER_KEY}", "ALIAS": KEY, "BAND_API_KEY": "k", "NOTIFY_SOCKET": "@s"}
    private |= {"WATCHDOG_USEC": "1", "CREDENTIALS_DIRECTORY": os.devnull}
    child = load(text, agents=["coder"], **private, PATH="/bin:/k", no_proxy="corp.test").child_environment()
    assert set(child) == {"HOME", "PATH", "NO_PROXY", "no_proxy"}
    assert child["NO_PROXY"] == child["no_proxy"] == "corp.test,localhost,127.0.0.1,::1"


@pytest.mark.parametrize("example", sorted(ROOT.glob("config/*.toml")), ids=lambda path: path.name)
def test_the_examples_load(load, tmp_path, example):
    text = example.read_text()
    names = re.findall(r'api_key_file = "(.*)"', text)
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"key-of-{name}\n")
    assert load(text).secret_values() == [f"key-of-{name}" for name in names] != []


def test_the_manual_lists_every_key_with_its_default_and_variable():
    page = (ROOT / "docs/configuration.md").read_text()
    rows = {row[0]: row[1:] for row in re.findall(r"^\| `([\w.]+)` \| (.*?) \| (.*?) ?\| (.*) \|$", page, re.M)}
    expected = {}
    for model, heading in tables.HEADINGS.items():
        prefix = f"{found[1]}." if (found := re.fullmatch(r"\[(?:agents.NAME.)?(\w+)\]", heading)) else ""
        for key, field in model.model_fields.items():
            if not str(field.annotation).startswith("dict"):
                expected[prefix + key] = (field, tables.VARIABLES[model].get(key))
    assert set(rows) == set(expected)
    for key, (field, variable) in expected.items():
        default, variables, meaning = rows[key]
        if field.default:
            assert default == f"`{str(field.default).replace('True', 'true')}`", key
        assert variable is None or variables == f"`{variable}`", key
        assert all(f"`{choice}`" in default + meaning for choice in tables.values.choices_of(field.annotation)), key


def test_only_the_given_environment_is_read(load, tmp_path, monkeypatch):
    expected = load(AGENT)
    strays = {"OPENCODE_VARIANT": "x", "BAND_REST_URL": "wrong", "variant": "x", "LOG_LEVEL": "debug", "rooms": "{"}
    (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in strays.items()))
    monkeypatch.chdir(tmp_path)
    for name, value in strays.items():
        monkeypatch.setenv(name, value)
    assert load(AGENT) == expected


def test_only_the_documented_variables_count(load):
    strays = {"variant": "x", "opencode_variant": "x", "OPENCODE_RUNTIME": "acp", "OPENCODE_MODEL_ID": " "}
    assert load(AGENT, **strays).agents == load(AGENT).agents


def test_a_mistake_is_reported_though_another_layer_overrides_it(refusal):
    text = '[defaults]\napproval_mode = "yes"\n' + AGENT + 'approval_mode = "no"'
    _, *lines = refusal(text, OPENCODE_APPROVAL_MODE="manual").splitlines()
    assert [line.split()[0] for line in lines] == ["defaults.approval_mode", "agents.coder.approval_mode"]


def test_an_agents_rooms_do_not_reach_another_agent(load):
    text = f"""
        [defaults.rooms.r]
        variant = "shared"
        {AGENT}
        rooms.r.variant = "own"
        {SECOND}
        api_key = "{OTHER_KEY}"
    """
    assert [agent.policy_for("r").variant for agent in load(text).agents.values()] == ["own", "shared"]


@pytest.mark.parametrize(
    ("keys", "budget"),
    [
        ("", None),
        ('approval_mode = "auto_accept"\nconfine = false', 50),
        ('rooms.r1.approval_timeout_reply = "once"', 50),
        ('schedules.nightly = { room = "Nightly", cron = "0 2 * * *", prompt = "Update" }', 50),
        ('webhooks.ci = { room = "CI", secret_file = "ci.token", prompt = "Mend" }', 50),
        ('approval_mode = "auto_accept"\ndaily_budget_usd = 200', 200),
        ('approval_mode = "auto_accept"\ndaily_budget_usd = inf', math.inf),
        ('approval_mode = "auto_accept"\ndaily_budget_usd = "inf"', math.inf),
    ],
)
def test_an_agent_that_works_unattended_has_a_budget(load, tmp_path, keys, budget):
    (tmp_path / "ci.token").write_text("a-dummy-token")
    assert load(AGENT + keys).agents["coder"].daily_budget_usd == budget


@pytest.mark.parametrize("value", ["nan", "-inf", "0"])
def test_a_budget_is_a_figure_above_zero(refusal, value):
    assert "daily_budget_usd" in refusal(f"{AGENT}daily_budget_usd = {value}")


def test_what_looks_like_a_secret_in_a_passed_variable_is_masked(load):
    variables = {
        "INDEX": "https://user:dummy-in-a-url@example.invalid/simple",
        "DB_PASS": "dummy-by-name",
        "MAVEN_OPTS": "-Dhttp.proxyPassword=dummy-in-a-setting -Xmx1g",
        "DATABASE": "postgres://postgres:postgres@localhost/test",
        "FLAVOUR": "strawberry-ripple",
    }
    settings = load(f"{AGENT}confine_env = {list(variables)}", **variables)
    masked = Secrets(settings.secret_values()).mask(" ".join(variables.values()))
    assert masked == re.sub(r"dummy[\w-]+", MASK, " ".join(variables.values()))
