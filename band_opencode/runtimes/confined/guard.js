// OpenCode's file tools run in its own process, which has its config, its sessions and the provider's key.
// This keeps them to what a command can reach. It is loaded only in a confined room's OpenCode.
import fs from "node:fs"
import path from "node:path"

const PRIVATE = ["/.band-opencode", "/etc/opencode", "/proc"]
const LONG_OUTPUTS = path.join(process.env.XDG_DATA_HOME, "opencode/tool-output") // the model is sent there to read on
const WEB_TOOLS = ["webfetch", "websearch", "codesearch"]
const FILE_TOOLS = ["read", "write", "edit", "multiedit", "apply_patch", "patch", "grep", "glob", "list", "lsp"]
const CHECK_MOUNTS_MS = 250

const countMounts = () => fs.readFileSync("/proc/self/mountinfo", "utf8").split("\n").length
const mountsAtStart = countMounts()

// Linux drops a mount when its file is replaced from outside, as `git config` does. Without the shell, OpenCode would use
// plain bash. Ending takes the running commands along, and the bridge carries the turn on in a new sandbox.
function endIfUnprotected() {
  if (countMounts() >= mountsAtStart && fs.existsSync(process.env.SHELL)) return
  console.error("A protected file was replaced from outside, so this sandbox ends.")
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
    if (isInside(real, LONG_OUTPUTS) && ["read", "grep"].includes(tool)) continue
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

export const BandOpenCodeGuard = async ({ directory }) => {
  const calls = new Map() // those under way

  // A command could swap a file for a link between the check and its use, so the two kinds of call take turns.
  async function takeTurn({ sessionID, callID }, isCommand) {
    const others = [...calls.values()].filter((call) => call.isCommand !== isCommand)
    calls.set(`${sessionID} ${callID}`, { sessionID, isCommand, ...Promise.withResolvers() })
    await Promise.all(others.map((call) => call.promise))
  }

  function end(key) {
    calls.get(key)?.resolve()
    calls.delete(key)
  }

  return {
    "shell.env": async (_, output) => {
      output.env.BAND_OPENCODE_GUARD = "loaded"
    },
    "tool.execute.before": async (call, { args }) => {
      if (WEB_TOOLS.includes(call.tool) && process.env.BAND_OPENCODE_NETWORK !== "1")
        throw new Error("This room has no network.")
      if (call.tool !== "bash" && !FILE_TOOLS.includes(call.tool)) return
      await takeTurn(call, call.tool === "bash")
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
      if (type === "session.idle") for (const [key, call] of calls) if (call.sessionID === properties.sessionID) end(key)
    },
  }
}
