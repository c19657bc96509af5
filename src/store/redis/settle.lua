-- Settles a batch of calls in order, as `bucket::settle` does, and answers with the states that it started from.
-- Rust replays the batch on those for the verdicts. `batch.rs` packs the arguments.
--
-- KEYS     the buckets, then the sender's receipt
-- ARGV[1]  the batch's number
-- ARGV[2]  the distinct charges
-- ARGV[3]  in MessagePack, for each call: how many charges it has, and for each which bucket and which charge

local STATE, STATE_SIZE = '<ddddI4HB', 39
local CHARGE, RECEIPT = '<dddddddddddddddddd', '<dd'
local BUCKET, MONTHS = 0, 2
local REQUIRED_GROUP, ALTERNATIVE = -1, 2
local ALWAYS, IF_CHECKED = 1, 2
local MAX_COUNT, LAST_SECOND, DAY = 2 ^ 53, 2 ^ 32 - 1, 86400
local CHECK_MEMORY_SECONDS = 3600
local NEVER_SEEN, SAME_EXPIRY = ('\0'):rep(STATE_SIZE), 0

-- Locals are faster than globals.
local call, pack, unpack_from, floor, min, max = redis.call, struct.pack, struct.unpack, math.floor, math.min, math.max
local keys = KEYS
local buckets = #keys - 1

local time = call('TIME')
local second, micros = time[1] + 0, time[2] + 0
local now = second * 1e6 + micros

---A missing key's is `false`.
---@type string[]
local stored = call('MGET', unpack(keys, 1, min(#keys, 1000)))
for key = 1001, #keys do -- `unpack` has a limit, which only a huge call reaches.
  stored[key] = call('MGET', keys[key])[1]
end

-- A batch may be sent twice, and must count once.
local number, receipt, receipt_expires = ARGV[1] + 0, stored[buckets + 1], 0
if receipt and #receipt >= 16 then
  local last_number, expires, reply_at = unpack_from(RECEIPT, receipt)
  if last_number >= number then
    return { now, last_number == number and receipt:sub(reply_at) }
  end
  receipt_expires = expires
end
stored[buckets + 1] = pack('<d', now) -- The reply has the time where the receipt was.
local reply = cmsgpack.pack(stored)

---The quotient and remainder of `(a * b + c) / divisor`, even where the product is too large for a double.
---@type fun(a: number, b: number, c: number, divisor: number): number, number
local function divide(a, b, c, divisor)
  local whole = a * b + c
  if whole < MAX_COUNT then
    local rest = whole % divisor
    return (whole - rest) / divisor, rest
  end
  -- Long multiplication, with each number held as a quotient and a remainder.
  local quotient, rest = floor(c / divisor), c % divisor
  local b_quotient, b_rest = floor(b / divisor), b % divisor
  for _ = 1, 55 do
    if a % 2 == 1 then
      local carry = rest >= divisor - b_rest and 1 or 0
      quotient, rest = quotient + b_quotient + carry, rest - carry * divisor + b_rest
    end
    local carry = b_rest >= divisor - b_rest and 1 or 0
    a, b_quotient, b_rest = floor(a / 2), 2 * b_quotient + carry, b_rest - carry * divisor + b_rest
  end
  return quotient, rest
end

---The second at which a month begins, counting months from January 1970.
---@type fun(month: number): number
local function month_start(month)
  -- A year that starts in March has its leap day last.
  local year, from_march = 1970 + floor((month - 2) / 12), (month - 2) % 12
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return (365 * year + leap_days + floor((153 * from_march + 2) / 5) - 719468) * DAY
end

---@type fun(kind: number, period: number, lead: number): number
local function next_boundary(kind, period, lead)
  if kind ~= MONTHS then
    return second + period - (second + lead) % period
  end
  local month = floor(second / (31 * DAY))
  while month_start(month + 1) <= second do
    month = month + 1
  end
  return min(month_start(month + period - month % period), LAST_SECOND)
end

---@class Charge
---@field capacity number
---@field tokens number A bucket earns this many
---@field period number in this many microseconds.
---@field boundary number|false When a window ends.
---@field needs number
---@field cost number
---@field reported number
---@field refund number
---@field max_debt number
---@field max_delay number
---@field role number
---@field group number
---@field overdraft number
---@field marks boolean It marks its bucket as checked.
---@field overrides number 1 if it overrides a bucket's limit.
---@field inert boolean It leaves the state alone.
---@field on_new? [boolean, string, number] What it makes of any bucket never seen.

---@type Charge[]
local charges = {}
local at = 1
while at <= #ARGV[2] do
  local kind, capacity, tokens, period, lead, needs, cost, reported, refund, max_debt, max_delay, role, group,
    overdraft, check, keep_spending, changes_state, expires, next_at = unpack_from(CHARGE, ARGV[2], at)
  charges[#charges + 1], at = {
    capacity = capacity, tokens = tokens, period = period,
    boundary = kind ~= BUCKET and next_boundary(kind, period, lead),
    needs = needs, cost = cost, reported = reported, refund = refund, max_debt = max_debt, max_delay = max_delay,
    role = role, group = group, overdraft = overdraft,
    marks = check == 1 and kind == BUCKET,
    overrides = kind == BUCKET and keep_spending or 0,
    inert = changes_state == 0 or second >= expires,
  }, next_at
end

---Microseconds until a bucket has earned `missing` tokens, of which it has `parts` of the first.
---A token has `period` parts, of which `tokens` arrive each microsecond.
---@type fun(missing: number, parts: number, charge: Charge): number
local function micros_to_earn(missing, parts, charge)
  local wait, rest = divide(missing - 1, charge.period, charge.period - parts, charge.tokens)
  return rest > 0 and wait + 1 or wait
end

---How long the states of this batch matter, at most.
local longest_seconds = -1

---Whether there is room, the new state, and the milliseconds for which that matters: `nil` if it ends as the old did.
---@type fun(state: string, charge: Charge, may_take: boolean): boolean, string, number?
local function settle(state, charge, may_take)
  local balance, counted_against, fraction, updated, full_at, checked_for, overridden = unpack_from(STATE, state)
  local capacity, period, boundary, parts = charge.capacity, charge.period, charge.boundary, 0
  if second >= full_at then
    balance, fraction, overridden = capacity, 0, charge.overrides
  else
    overridden = not boundary and overridden > 0 and 1 or charge.overrides
    if capacity ~= counted_against then
      local lowest = (boundary or overridden > 0) and -MAX_COUNT or min(balance, 0)
      balance = max(balance + (capacity - counted_against), lowest)
    end
    if not boundary then
      parts = fraction * period + 0.5
      parts = parts < period and parts - parts % 1 or period - 1
      local earned
      earned, parts = divide(now > updated and now - updated or 0, charge.tokens, parts, period)
      balance = balance + earned
      if balance >= capacity then
        balance, parts = capacity, 0
      end
    end
  end
  if charge.marks then
    checked_for = CHECK_MEMORY_SECONDS
  elseif checked_for > 0 then
    checked_for = max(checked_for - max(second - floor(updated / 1e6), 0), 0)
  end

  local needs, patience, taken, lowest = charge.needs, charge.max_delay, 0, -MAX_COUNT
  local has_room = balance >= needs
    or (patience > 0 and needs <= capacity and micros_to_earn(needs - balance, parts, charge) <= patience)
  if has_room and may_take then
    taken = charge.cost
  elseif charge.overdraft == ALWAYS or (charge.overdraft == IF_CHECKED and checked_for > 0) then
    taken, lowest = charge.reported, min(-charge.max_debt, balance)
  end
  balance = balance - (taken - charge.refund)
  balance = balance > lowest and balance or lowest

  local wait, was_full_at = 0, full_at
  if balance >= capacity then
    balance, fraction, full_at = capacity, 0, 0
  elseif boundary then
    wait, full_at = boundary * 1e6 - now, boundary
  else
    wait = micros_to_earn(capacity - balance, parts, charge)
    local rounded_up = micros + wait + 999999
    fraction, full_at = parts / period, second + (rounded_up - rounded_up % 1e6) / 1e6
    full_at = full_at < LAST_SECOND and full_at or LAST_SECOND
  end
  state = pack(STATE, balance, capacity, fraction, now, full_at, checked_for, overridden)

  local seconds = full_at - second > checked_for and full_at - second or checked_for
  longest_seconds = seconds > longest_seconds and seconds or longest_seconds
  if checked_for == 0 and seconds < 2 then
    -- Most buckets are full again within moments. Forgetting them then keeps Redis small, and so quick.
    -- The next override may be slower, and then what was spent counts until `full_at`.
    return has_room, state, (overridden > 0 and seconds * 1000 or (wait - wait % 1000) / 1000) + 1
  end
  return has_room, state, (checked_for > 0 or full_at ~= was_full_at) and seconds * 1000 or nil
end

---For each bucket that this batch changes: milliseconds, or `SAME_EXPIRY`.
---@type table<integer, number>
local lifetimes = {}
---@type integer[]
local steps = cmsgpack.unpack(ARGV[3])
---The states before the call in hand, by place within the call.
---@type table<integer, string>
local before = {}
---By place in `steps`.
---@type table<integer, boolean>
local is_short = {}

---Takes back what the call in hand took, where it turns out not to have been granted.
---@type fun(first: integer, last: integer)
local function revise(first, last)
  ---@type table<number, boolean>
  local short_groups = {}
  for step = first, last, 2 do
    if is_short[step] then
      short_groups[charges[steps[step + 1]].group] = true
    end
  end
  local has_alternatives, one_has_room = false, false
  for step = first, last, 2 do
    local charge = charges[steps[step + 1]]
    if charge.role == ALTERNATIVE then
      has_alternatives, one_has_room = true, one_has_room or not short_groups[charge.group]
    end
  end
  local passed = not short_groups[REQUIRED_GROUP] and (one_has_room or not has_alternatives)
  for step = first, last, 2 do
    local key, charge = steps[step], charges[steps[step + 1]]
    if not is_short[step] and not charge.inert and (not passed or short_groups[charge.group]) then
      -- Revising never takes more, so a lifetime that stands is long enough.
      local _, state, lifetime = settle(before[step - first + 1], charge, false)
      stored[key], lifetimes[key] = state, lifetime or lifetimes[key]
    end
  end
end

local last = 0
while steps[last + 1] do
  local first, all_fit = last + 2, true
  last = first + 2 * steps[last + 1] - 1
  for step = first, last, 2 do
    local key, charge = steps[step], charges[steps[step + 1]]
    local state = stored[key]
    local has_room, lifetime
    if charge.inert then
      has_room = charge.needs < -MAX_COUNT
    elseif state and #state == STATE_SIZE then
      has_room, stored[key], lifetime = settle(state, charge, true)
      lifetimes[key] = lifetime or lifetimes[key] or SAME_EXPIRY
    else
      local on_new = charge.on_new
      if not on_new then
        on_new = { settle(NEVER_SEEN, charge, true) }
        charge.on_new = on_new
      end
      state, has_room, stored[key], lifetimes[key] = NEVER_SEEN, on_new[1], on_new[2], on_new[3]
    end
    before[step - first + 1] = state
    if not has_room then
      is_short[step], all_fit = true, false
    end
  end
  if not all_fit then
    revise(first, last)
  end
end

if longest_seconds >= 0 then
  -- If Redis refuses either kind of write, it must do so before any is made. This one writes nothing.
  call('SETRANGE', keys[buckets + 1], '0', '')
  -- The receipt lasts while its buckets do.
  local seconds = min(max(longest_seconds, receipt_expires - second, 1), DAY)
  call('PSETEX', keys[buckets + 1], seconds * 1000, pack(RECEIPT, number, second + seconds) .. reply)
end
---Formatting a number costs more than looking it up.
---@type table<number, string>
local as_text = {}
for key = 1, buckets do
  local lifetime = lifetimes[key]
  if lifetime == SAME_EXPIRY then
    -- As a window's mostly is. Writing in place costs half as much.
    call('SETRANGE', keys[key], '0', stored[key])
  elseif lifetime then
    local text = as_text[lifetime] or ('%d'):format(lifetime)
    as_text[lifetime] = text
    call('PSETEX', keys[key], text, stored[key])
  end
end
return { now, reply }
