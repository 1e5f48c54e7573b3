// band-opencode's plugin for OpenCode. It keeps the server's password from commands, and closes gaps in approvals.
//
// OpenCode applies its rules to the commands that it finds in a shell line, and to nothing else there: `> file` has
// none, so it runs unasked (on OpenCode 2, `cd . > file`).
// Such a line gets one more command, which does nothing and which only a rule for "*" matches.

const MARK = "BAND_OPENCODE=ask :;\n" // the bridge takes it off again: see MARK in plugin.py
const FOR_SUBAGENTS = "subagents_must_ask" // see FOR_SUBAGENTS in plugin.py
const MAX_DEPTH = 8

const BLANKS = /[ \t]*/y
const SEPARATOR = /&&|\|\||[;|&\n]/y
const NAME = /[\w./][\w./+-]*(?=[ \t\n;|&)]|$)/y
const TEXT = /[^\s'"\\$`;|&<>()#]+|(?<=[\w/=:.-])#|'[^']*'|\\[^\n]|(?<=[ \t])\\\n/y
const QUOTED_TEXT = /[^"\\$`]+|\\[^]|\$(?=[" ])/y
const VARIABLE = /\$(?:\w+|\{\w+\}|[?@*#!])/y
const HARMLESS_REDIRECTION = /(?:>&[12]|&?>>? ?\/dev\/null)(?=[ \t\n;|&)]|$)/y
const REDIRECTION = /&?>>?(?![(&|])|<(?![<(&>])/y
const LITERAL_HERE_DOCUMENT = /<< ?'(\w+)'\n(?:(?![ \t]*\1)[^\n]*\n)*\1(?=\n|$)/y

// OpenCode applies no rule to these.
const CHANGES_DIRECTORY = new Set("cd chdir popd pushd push-location set-location".split(" "))
const NOT_A_COMMAND = new Set(
  `case coproc declare do done elif else esac export fi for function if in local readonly select then time typeset
  unset unsetenv until while`.split(/\s+/),
)

// Whether OpenCode's rules get to see all that a line does. Syntax that is not known here counts as unseen.
function isSeenWhole(line) {
  let at = 0

  function take(pattern) {
    pattern.lastIndex = at
    const found = pattern.exec(line)
    if (found) at = pattern.lastIndex
    return found?.[0]
  }

  // The commands up to the end of the line, or of a `$(...)`.
  function commands(depth) {
    const names = []
    let redirects = false
    do {
      take(BLANKS)
      const name = take(NAME)
      if (!name) continue
      if (NOT_A_COMMAND.has(name)) return false
      names.push(name)
      for (;;) {
        take(BLANKS)
        if (take(HARMLESS_REDIRECTION) || take(LITERAL_HERE_DOCUMENT)) continue
        if (take(REDIRECTION)) redirects = true
        else if (take(/"/y)) {
          while (take(QUOTED_TEXT) || expansion(depth));
          if (!take(/"/y)) return false
        } else if (!take(TEXT) && !expansion(depth)) break
      }
    } while (take(SEPARATOR))
    // A redirection is part of what the rules see only when its command stands alone.
    return names.some((name) => !CHANGES_DIRECTORY.has(name)) && (!redirects || names.length === 1)
  }

  function expansion(depth) {
    const start = at
    if (take(VARIABLE)) return true
    if (depth < MAX_DEPTH && take(/\$\(/y) && commands(depth + 1) && take(/\)/y)) return true
    at = start
    return false
  }

  return commands(0) && at === line.length
}

const marked = (line) => (line.startsWith(MARK) || isSeenWhole(line) ? line : MARK + line)

function cleanEnvironment(env) {
  env.OPENCODE_SERVER_PASSWORD = env.OPENCODE_PASSWORD = "" // a hook can replace a variable, but not remove it
  env.Npm_Config_Fetch_Retries = "" // meant for OpenCode alone: see plugin.py
  env.BAND_OPENCODE_PLUGIN_REVISION_2 = "1" // see LOADED in plugin.py
}

// On OpenCode 1 a subagent inherits a session's denies, but none of its asks.
async function passOnAsks(client, sessionID, agentName) {
  const read = async (id) => (await client.session.get({ path: { id }, throwOnError: true })).data
  const { parentID, permission: rules = [] } = await read(sessionID)
  if (!parentID) return
  const wanted = ((await read(parentID)).permission ?? []).filter((rule) => rule.permission === FOR_SUBAGENTS)
  const gated = new Set(wanted.filter((rule) => rule.action === "deny").map((rule) => rule.pattern))
  if (!gated.size) return

  const agent = (await client.app.agents({ throwOnError: true })).data.find(({ name }) => name === agentName)
  // Rules can only be appended, and the last match wins. A resumed subagent has our earlier ones, after a divider.
  const divider = { permission: FOR_SUBAGENTS, pattern: "", action: "ask" }
  const dividerAt = rules.findIndex((rule) => rule.permission === FOR_SUBAGENTS && rule.action === "ask")
  const inherited = dividerAt < 0 ? rules : rules.slice(0, dividerAt)
  const asking = [...gated].flatMap((permission) => {
    const own = [...agent.permission, ...inherited].filter((rule) => matches(permission, rule.permission))
    const inForce = own.slice(Math.max(own.findLastIndex((rule) => rule.pattern === "*"), 0))
    const asks = ({ pattern, action }) => action === "allow" && (pattern === "*" || permission === "task")
    return [
      { permission: FOR_SUBAGENTS, pattern: permission, action: "deny" },
      ...inForce.map((rule) => ({ permission, pattern: rule.pattern, action: asks(rule) ? "ask" : rule.action })),
    ]
  })
  await client.session.update({ path: { id: sessionID }, body: { permission: [divider, ...asking] }, throwOnError: true })
}

const forVersion1 = async ({ client }) => ({
  // OpenCode waits for this before the run reads its rules. If it throws, the subagent does not run.
  "chat.message": ({ sessionID }, { message }) => passOnAsks(client, sessionID, message.agent),

  "tool.execute.before": async ({ tool }, { args }) => {
    if (tool === "bash" && typeof args?.command === "string") args.command = marked(args.command)
  },

  // The model is shown its own lines as it wrote them, or it would copy the mark.
  "experimental.chat.messages.transform": async (_, { messages }) => {
    for (const part of messages.flatMap((message) => message.parts)) {
      const input = part.tool === "bash" ? part.state?.input : undefined
      if (input?.command?.startsWith?.(MARK)) part.state.input = { ...input, command: input.command.slice(MARK.length) }
    }
  },

  "shell.env": async (_, { env }) => cleanEnvironment(env),
})

// OpenCode's wildcards: only `*` and `?` are special, and `git *` also matches a bare `git`.
function matches(subject, pattern) {
  const escaped = pattern.replace(/[.+^${}()|[\]\\]/g, "\\$&").replaceAll("*", ".*").replaceAll("?", ".")
  return new RegExp(`^${escaped.replace(/ \.\*$/, "( .*)?")}$`, "s").test(subject)
}

const effectOf = (rules, action, resource) =>
  rules.findLast((rule) => matches(action, rule.action) && matches(resource, rule.resource))?.effect

async function forVersion2({ agent, permission, session, shell, tool }) {
  await shell.hook("create.before", ({ env }) => cleanEnvironment(env))

  await tool.hook("execute.before", async (call) => {
    if (call.tool === "shell" && typeof call.input?.command === "string")
      call.input = { ...call.input, command: marked(call.input.command) }

    // OpenCode checks its worktree tools against the rule for `edit`, so no rule can deny them alone.
    const managesWorktrees = /^(opencode[._])?worktree_/.test(call.tool)
    const runsInBackground = call.tool === "shell" && call.input?.background
    if (!managesWorktrees && !runsInBackground) return
    const { parentID, metadata } = await session.get({ sessionID: call.sessionID })
    if (!metadata?.band_opencode) return
    if (managesWorktrees) throw new Error("The bridge manages the worktrees, and other rooms work in them.")
    // Its end would wake the subagent after the turn, with nobody watching.
    if (parentID) throw new Error("A subagent's command cannot run in the background. Leave out `background`.")
  })

  // A subagent inherits the rule that shows the room's Band tools. The bridge would refuse its calls.
  await session.hook("context", async ({ sessionID, tools }) => {
    const { parentID, permissions = [], metadata } = await session.get({ sessionID })
    if (!parentID || !metadata?.band_opencode) return
    const shown = permissions.filter((rule) => rule.effect === "allow" && rule.action.endsWith("_*"))
    for (const name of Object.keys(tools)) if (shown.some((rule) => matches(name, rule.action))) delete tools[name]
  })

  // Two wrong allows become asks, which the bridge decides.
  await permission.hook("evaluate", async (check) => {
    if (check.effect !== "allow") return
    const { parentID, permissions = [], metadata } = await session.get({ sessionID: check.sessionID })
    if (!metadata?.band_opencode) return
    const isRuled = (effect, rules) => check.resources.some((one) => effectOf(rules, check.action, one) === effect)
    // An "always" from OpenCode's own terminal is saved for the whole project, and would overrule a room's asks.
    if (isRuled("ask", permissions)) check.effect = "ask"
    // A subagent inherits the room's exceptions, such as `git *`, which would overrule its own denies.
    else if (parentID && ["shell", "edit"].includes(check.action)) {
      const own = (await agent.get({ agentID: check.agent })).data.permissions
      if (isRuled("deny", own)) check.effect = "ask"
    }
  })
}

export default { id: "band-opencode", server: forVersion1, setup: forVersion2 }
