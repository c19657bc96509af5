---@meta
-- What Redis gives a script, for the type checker.

---@type string[]
KEYS = {}
---@type string[]
ARGV = {}
---@type { call: fun(command: string, ...: string|number): any }
redis = nil
---@type { pack: (fun(format: string, ...: number): string), unpack: (fun(format: string, bytes: string, at?: number): ...: number) }
struct = nil
---@type { pack: (fun(value: any): string), unpack: (fun(bytes: string): any) }
cmsgpack = nil
