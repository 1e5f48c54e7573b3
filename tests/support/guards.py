"""Steps and look-ups that tests of rooms share."""

from band_opencode.standins.model import Call, Say


def task(world, *steps, subagent="general", **more):
    """Start a subagent that will play `steps`."""
    return Call("task", {"description": "d", "subagent_type": subagent, "prompt": world.model.script(*steps), **more})


def write(world, name):
    return Call("write", {"filePath": str(world.project / name), "content": "text\n"})


def send(chat_id, content, *mentions):
    return Call("band_send_message", {"chat_id": chat_id, "content": content, "mentions": list(mentions)})


def report(request):
    return Say("Results: " + " | ".join(request.tool_results))


def question(text, *labels):
    options = [{"label": label, "description": f"about {label}"} for label in labels]
    return Call("question", {"questions": [{"question": text, "header": "Pick", "options": options}]})


def echo_last_result(request):
    return Say(f"Result: {request.tool_results[-1]}")


def conversation(request):
    return str(request.messages[1:])


def files(world):
    return sorted(path.name for path in world.project.iterdir() if path.name != "opencode.json")


def requests_in(chat, after=None):
    return [row for row in chat.rows("text", after) if row.text.startswith("**Request")]


async def first_words(chat, row):
    """The first thing that the agent says after a message: a request if it asks, the reply if it does not."""
    return (await chat.hears("", after=row)).text


async def audited(world, **facts):
    def find():
        return next((entry for entry in world.daemon.logged("audit") if facts.items() <= entry.items()), None)

    return await world.until(find)
