// OpenCode's file tools run in its own process, which has its config, its sessions and the provider's key.
// This keeps them to what a command can reach. It is loaded only in a confined room's OpenCode.
import fs from "node:fs"
import path from "node:path"
import TOOLS from "./tools.json" // every built-in tool: a test fails when OpenCode has a new one
import { requireNetwork } from "./web.js"

const PRIVATE = ["/.band-opencode", "/etc/opencode", "/proc"]
// The model is sent there to read on.
const LONG_OUTPUTS = ["tool-output", "shell"].map((name) => path.join(process.env.XDG_DATA_HOME, "opencode", name))
const CONFIG_FILES = ["opencode.json", "opencode.jsonc"]
const CHECK_MOUNTS_MS = 250

const countMounts = () => fs.readFileSync("/proc/self/mountinfo", "utf8").split("\n").length
const mountsAtStart = countMounts()

// Linux drops a mount when its file is replaced from outside, as `git config` does. Without the shell, OpenCode would use
// plain bash. Ending takes the running commands along, and the bridge carries the turn on in a new sandbox.
function endIfUnprotected() {
  if (countMounts() >= mountsAtStart && fs.existsSync(process.env.SHELL)) return
  endSandbox("A protected file was replaced from outside")
}

function endSandbox(cause) {
  console.error(`${cause}, so this sandbox ends.`)
  process.kill(process.pid, "SIGKILL")
}
setInterval(endIfUnprotected, CHECK_MOUNTS_MS).unref()

const isInside = (inner, outer) => !path.relative(outer, inner).startsWith("../") && path.relative(outer, inner) !== ".."

// With links followed, for a file that may not exist yet.
function realPath(file) {
  if (fs.existsSync(file)) return fs.realpathSync.native(file)
  if (fs.lstatSync(file, { throwIfNoEntry: false })) throw new Error(`${file} links to nothing in this room's confinement.`)
  return path.join(realPath(path.dirname(file)), path.basename(file))
}

function requireVisible(file, directory, tool) {
  // Some tools take `..` out of a path before links are followed, and some after.
  for (const spelling of [path.resolve(directory, file), path.isAbsolute(file) ? file : `${directory}/${file}`]) {
    const real = realPath(spelling)
    if (LONG_OUTPUTS.some((folder) => isInside(real, folder)) && ["read", "grep"].includes(tool)) continue
    if (file.startsWith("~") || PRIVATE.some((folder) => isInside(real, folder) || isInside(folder, real)))
      throw new Error(`${file} is outside this room's confinement.`)
  }
}

function pathsOf(args) {
  const inPatch = String(args.patchText ?? "").matchAll(/\*\*\* (?:\w+ File|Move to):([^\n]*)/g)
  return [args.filePath, args.path, ...Array.from(inPatch, (found) => found[1].trim())].filter(Boolean)
}

// OpenCode adds files such as AGENTS.md by itself, and one may be a link.
function requireVisibleInstructions(text, directory) {
  for (const [, file] of String(text).matchAll(/Instructions from: (\/[^\n]*)/g))
    if (!isInside(file, PRIVATE[0]) && fs.existsSync(file)) requireVisible(file, directory)
}

// A command could swap a file for a link between the check and its use, so the two kinds of call take turns.
const calls = new Map() // those under way

async function takeTurn(sessionID, callID, isCommand) {
  const others = [...calls.values()].filter((call) => call.isCommand !== isCommand)
  calls.set(`${sessionID} ${callID}`, { sessionID, isCommand, ...Promise.withResolvers() })
  await Promise.all(others.map((call) => call.promise))
}

function end(key) {
  calls.get(key)?.resolve()
  calls.delete(key)
}

function endAllOf(sessionID) {
  for (const [key, call] of calls) if (call.sessionID === sessionID) end(key)
}

async function forVersion1({ directory }) {
  return {
    "shell.env": async (_, output) => {
      output.env.BAND_OPENCODE_GUARD = "loaded"
    },
    "tool.execute.before": async (call, { args }) => {
      if (TOOLS.web.includes(call.tool)) await requireNetwork(call.tool, args.url)
      if (call.tool !== "bash" && !TOOLS.files.includes(call.tool)) return
      await takeTurn(call.sessionID, call.callID, call.tool === "bash")
      endIfUnprotected()
      for (const file of pathsOf(args)) requireVisible(file, directory, call.tool)
    },
    "tool.execute.after": async (call, result) => {
      if (call.tool === "read") requireVisibleInstructions(result.output, directory)
    },
    "experimental.chat.system.transform": async (_, { system }) => requireVisibleInstructions(system.join("\n"), directory),
    event: async ({ event: { type, properties } }) => {
      const part = type === "message.part.updated" ? properties.part : {}
      if (["completed", "error"].includes(part.state?.status)) end(`${part.sessionID} ${part.callID}`)
      if (type === "session.idle") endAllOf(properties.sessionID)
    },
  }
}

const withParents = (folder) => (folder === "/" ? [folder] : [folder, ...withParents(path.dirname(folder))])
const isPrivate = (file) => PRIVATE.some((folder) => isInside(file, folder))
const isOperatorsText = (file) => file.endsWith(".md") && !isInside(file, "/proc") // such as their own AGENTS.md

// Its file watcher is off, but a login that brings config with it still has OpenCode read the project's again.
function endOnNewConfig(directory) {
  const candidates = withParents(directory).flatMap((folder) => CONFIG_FILES.map((name) => path.join(folder, name)))
  const exists = (file) => fs.lstatSync(file, { throwIfNoEntry: false })
  const absent = candidates.filter((file) => !exists(file))
  setInterval(() => absent.some(exists) && endSandbox("An OpenCode config has appeared"), CHECK_MOUNTS_MS).unref()
}

// Reading a file brings in each AGENTS.md above it.
function requireVisibleAgentsFiles(file, directory) {
  for (const folder of withParents(path.resolve(directory, file))) {
    const instructions = path.join(folder, "AGENTS.md")
    if (fs.existsSync(instructions)) requireVisible(instructions, directory)
  }
}

// Those that it loads at the start are named with links followed, and stay in the session.
function refusePrivateInstructions({ system, messages }) {
  const told = JSON.stringify([system, messages.filter((message) => ["system", "user"].includes(message.role))])
  for (const [, file] of told.matchAll(/Instructions from: (\/[^\\"]*)/g))
    if (isPrivate(file) && !isOperatorsText(file))
      throw new Error(`An instructions file links to ${file}, outside this room's confinement. Remove the link.`)
}

// It too was loaded at the start, maybe through a link that has gone since.
function requireVisibleSkill(skill) {
  if (!skill || skill.path.startsWith("/builtin/")) return
  const real = realPath(skill.path)
  if ((isPrivate(real) && !isOperatorsText(real)) || !fs.readFileSync(real, "utf8").includes(skill.content.trim()))
    throw new Error(`${skill.path} has changed, or is outside this room's confinement.`)
}

async function forVersion2({ event, location: { directory }, permission, session, shell, skill, tool }) {
  endOnNewConfig(directory)
  await shell.hook("create.before", ({ env }) => {
    env.BAND_OPENCODE_GUARD = "loaded"
  })
  // Code that the model runs in `execute` has a `fetch`, which goes by this permission. So does each redirect of `webfetch`.
  await permission.hook("evaluate", async (check) => {
    if (!TOOLS.web.includes(check.action)) return
    try {
      for (const url of check.resources) await requireNetwork(check.action, url)
    } catch ({ message }) {
      Object.assign(check, { effect: "deny", message })
    }
  })
  await tool.hook("execute.before", async ({ tool, sessionID, id, input }) => {
    // These publish to the web, or read and write files after their call has ended.
    if (TOOLS.refused.includes(tool.replace(/^opencode[._]/, ""))) throw new Error(`${tool} is off in this room's confinement.`)
    if (TOOLS.web.includes(tool)) await requireNetwork(tool, input.url)
    if (tool === "skill") requireVisibleSkill((await skill.list()).data.find((listed) => listed.id === input.id))
    if (tool !== "shell" && !TOOLS.files.includes(tool)) return
    if (input.background) throw new Error("In this room's confinement, a command cannot run in the background.")
    await takeTurn(sessionID, id, tool === "shell")
    endIfUnprotected()
    for (const file of pathsOf(input)) requireVisible(file, directory, tool)
    if (tool === "read") requireVisibleAgentsFiles(input.path, directory)
  })
  for (const name of ["context", "compaction", "generate"]) await session.hook(name, refusePrivateInstructions)
  endTurnsOn(event.subscribe()).catch(() => endSandbox("The guard has lost OpenCode's events"))
}

async function endTurnsOn(events) {
  for await (const { type, data } of events) {
    if (["session.tool.success", "session.tool.failed"].includes(type)) end(`${data.sessionID} ${data.id}`)
    if (/^session\.execution\.(succeeded|failed|interrupted)$/.test(type)) endAllOf(data.sessionID)
  }
}

export default { id: "band-opencode-guard", server: forVersion1, setup: forVersion2 }
