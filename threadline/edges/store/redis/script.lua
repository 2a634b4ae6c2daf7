-- One read or one write of the store. requests.py makes ARGV[1], and encoding.py the values, in which false is null.
local request = cjson.decode(ARGV[1])

local function given(value)
  return type(value) == 'number' and ARGV[value] or value
end

-- Lua's own comparison goes by the server's locale.
local function less(a, b)
  if a == b then return false end
  for i = 1, math.min(#a, #b) do
    local x, y = string.byte(a, i), string.byte(b, i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

local OPERATORS = {
  ['='] = function(value, other) return value == given(other) end,
  ['<'] = less,
  ['<='] = function(value, other) return not less(other, value) end,
  ['>'] = function(value, other) return less(other, value) end,
  ['>='] = function(value, other) return not less(value, other) end,
  ['not null'] = function() return true end,
  ['null'] = function() return false end,
  ['one of'] = function(value, set) return set[value] end,
  ['starts with'] = function(value, start) return string.sub(value, 1, #start) == start end,
  ['resembles'] = function(value, part)
    local text = string.sub(value, 2, -2)
    return string.find(text, '[^ -~]') or string.find(string.lower(text), part, 1, true)
  end,
  ['below column'] = function(value, column, row) return row[column] and less(value, row[column]) end,
  ['session of'] = function(value, place)
    local start = place[2] .. value
    return redis.call('ZRANGEBYLEX', place[1], '[' .. start, '(' .. start .. '~', 'LIMIT', 0, 1)[1]
  end,
}

-- A row whose fields are read when they are first wanted, since some are large.
local function row_at(name)
  return setmetatable({}, {__index = function(row, column)
    local value = redis.call('HGET', name, column)
    rawset(row, column, value)
    return value
  end})
end

local function meets(row, tests)
  for _, test in ipairs(tests) do
    local value = row[test[1]]
    if value then
      if not OPERATORS[test[2]](value, test[3], row) then return false end
    elseif test[2] ~= 'null' then
      return false
    end
  end
  return true
end

-- Calls `take` with the key of each row that is selected, until it returns true. If it has looked at `budget` rows
-- first, it returns the number of the stretch that it had reached, and the last member that it saw there.
local function select_rows(selection, take, budget)
  local function offer(key)
    return meets(row_at(selection.prefix .. key), selection.tests) and take(key)
  end
  for _, key in ipairs(selection.keys or {}) do
    if redis.call('EXISTS', selection.prefix .. key) == 1 and offer(key) then return end
  end
  for number, stretch in ipairs(selection.stretches or {}) do
    local members
    if selection.descending then
      members = redis.call('ZREVRANGEBYLEX', selection.index, stretch[2], stretch[1], 'LIMIT', 0, budget)
    else
      members = redis.call('ZRANGEBYLEX', selection.index, stretch[1], stretch[2], 'LIMIT', 0, budget)
    end
    for _, member in ipairs(members) do
      if offer(string.sub(member, -6 - tonumber(string.sub(member, -6)), -7)) then return end
    end
    if #members == budget then return number, members[budget] end
    if budget > 0 then budget = budget - #members end
  end
end

local function read()
  local found = {}
  local stretch, member = select_rows(request, function(key)
    local columns = request.columns
    found[#found + 1] = #columns > 0 and redis.call('HMGET', request.prefix .. key, unpack(columns)) or key
    return #found == request.limit
  end, request.budget)
  return {found, stretch or 0, member or ''}
end

-- The row's member in each of its table's indexes, or false.
local function members_of(change, key, row)
  local members = {}
  for number, index in ipairs(change.indexes) do
    members[number] = false
    if row and meets(row, index.only) then
      local member = ''
      for _, column in ipairs(index.columns) do member = member .. (row[column] or '!') end
      members[number] = member .. key .. string.format('%06d', #key)
    end
  end
  return members
end

-- Sets some fields of a row, or with none deletes it, and keeps the indexes in step.
local function save(change, key, fields, exists)
  local name = change.prefix .. key
  local row = row_at(name)
  local before = members_of(change, key, exists and row)
  if fields then
    local set = {}
    for column, value in pairs(fields) do
      if value then table.insert(set, column) table.insert(set, given(value)) end
    end
    if #set > 0 then redis.call('HSET', name, unpack(set)) end
    for column, value in pairs(fields) do
      if exists and not value then redis.call('HDEL', name, column) end
      rawset(row, column, given(value))
    end
  else
    redis.call('DEL', name)
  end
  for number, member in ipairs(members_of(change, key, fields and row)) do
    if member ~= before[number] then
      if before[number] then redis.call('ZREM', change.indexes[number].key, before[number]) end
      if member then redis.call('ZADD', change.indexes[number].key, 0, member) end
    end
  end
end

-- What a change would do: for each row, its key, its new fields and whether it exists.
local function edits_of(change)
  local edits, seen = {}, {}
  for _, added in ipairs(change.rows or {}) do
    local key, fields = added[1], added[2]
    if not seen[key] and redis.call('EXISTS', change.prefix .. key) == 0 then
      edits[#edits + 1], seen[key] = {key, fields, false}, true
    elseif #change.replaced > 0 then
      local replaced = {}
      for _, column in ipairs(change.replaced) do replaced[column] = fields[column] end
      edits[#edits + 1] = {key, replaced, true}
    end
  end
  select_rows(change, function(key) edits[#edits + 1] = {key, change.set, true} end, -1)
  return edits
end

-- Redis rolls nothing back. So up to the last change that expects a count, each row is noted as it was.
local function write()
  local counts, notes, last = {}, {}, 0
  -- A full server goes by a script's first write, and lets it run if that is a deletion.
  if not request.grows then redis.call('DEL', request.changes[1].prefix) end
  for number, change in ipairs(request.changes) do
    if change.expected then last = number end
  end
  for number, change in ipairs(request.changes) do
    local edits = edits_of(change)
    if change.expected and change.expected ~= #edits then
      for i = #notes, 1, -1 do
        local undone, key, flat = unpack(notes[i])
        local fields = {}
        for j = 1, #flat, 2 do fields[flat[j]] = flat[j + 1] end
        if redis.call('EXISTS', undone.prefix .. key) == 1 then save(undone, key, nil, true) end
        if #flat > 0 then save(undone, key, fields, false) end
      end
      return number
    end
    for _, edit in ipairs(change.kind == 'hold' and {} or edits) do
      if number < last then table.insert(notes, {change, edit[1], redis.call('HGETALL', change.prefix .. edit[1])}) end
      save(change, edit[1], edit[2], edit[3])
    end
    counts[number] = #edits
  end
  return counts
end

return request.changes and write() or read()
