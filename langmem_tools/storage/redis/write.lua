-- Every write to Redis, all or nothing. docs/storage-format.md describes the keys.
-- A "row" is `<owner key>.<id>`. Numbers arrive as text, which Lua does not round.
local prefix, job = ARGV[1], cjson.decode(ARGV[2])
local call, expiring = redis.call, prefix .. 'expiring'

local function memory(row) return prefix .. 'memory:' .. row end
local function owner_set(row) return prefix .. 'owner:' .. row:match('^%x+') end
local function latest(key) return tonumber(call('ZREVRANGE', key, 0, 0, 'WITHSCORES')[2] or 0) end

-- Add to an index, which then lasts at least as long as the row.
local function add_to_index(row, command, key, ...)
  local had, needs = call('PTTL', key), call('PTTL', memory(row))
  call(command, key, ...)
  if needs == -1 then
    call('PERSIST', key)
  elseif had ~= -1 and had < needs then
    call('PEXPIRE', key, math.max(needs, 1))
  end
end

-- Give a row the highest stamp of its owner, which tells caches to read it again.
local function stamp(row)
  local time = call('TIME')
  local value = string.format('%.0f', math.max(time[1] * 1e6 + time[2], latest(owner_set(row)) + 1))
  add_to_index(row, 'ZADD', owner_set(row), value, row)
  return value
end

local function erase(row)
  call('DEL', memory(row))
  call('ZREM', owner_set(row), row)
  call('ZREM', expiring, row)
end

local function exists(row) return call('EXISTS', memory(row)) == 1 end

-- Write nothing if an owner has changed since the caller checked its reads.
for owner, seen in pairs(job.seen or {}) do
  if latest(owner_set(owner)) ~= tonumber(seen[1]) or call('ZCARD', owner_set(owner)) ~= seen[2] then
    return 0
  end
end

-- A full Redis refuses a script only at its first write, and never refuses a deletion. So an
-- erasure goes through, with the changes that it brings to other memories.
if job.is_erasure then call('DEL', prefix .. 'nothing') end

local written = {}
for _, put in ipairs(job.puts or {}) do
  local key = memory(put.row)
  call('HSET', key, unpack(put.fields))
  if put.ttl then
    call('PEXPIRE', key, put.ttl)
    add_to_index(put.row, 'ZADD', expiring, put.expires, put.row)
  else
    call('PERSIST', key)
    call('ZREM', expiring, put.row)
  end
  call('HSET', key, 'order', stamp(put.row))
  written[put.row] = true
end
for _, version in ipairs(job.versions or {}) do
  if exists(version[1]) then call('HSET', memory(version[1]), version[2], version[3]) end
end

for _, version in ipairs(job.erased_versions or {}) do
  call('HDEL', memory(version[1]), version[2])
end
for _, row in ipairs(job.erased or {}) do erase(row) end
for author, rows in pairs(job.erased_authors or {}) do
  for _, row in ipairs(rows) do
    if call('HGET', memory(row), 'author') == author and not written[row] then erase(row) end
    for _, field in ipairs(call('HKEYS', memory(row))) do
      if field:match('^version:(%x+):') == author then call('HDEL', memory(row), field) end
    end
  end
  -- Release 0.2 kept a set of each author's rows.
  call('DEL', prefix .. 'author:' .. author)
end
-- Eviction may have taken a row's hash or its place in the set. The other half goes too.
for _, row in ipairs(job.remnants or {}) do
  local is_listed = call('ZSCORE', owner_set(row), row)
  local is_set_aside = exists(row) and call('HEXISTS', memory(row), 'order') == 0
  if not (is_set_aside or (is_listed and exists(row))) then erase(row) end
end
-- What a repair sets aside stays in its hash, where erasing its author still finds it.
for _, damaged in ipairs(job.set_aside or {}) do
  local row, version = damaged[1], damaged[2]
  if not version then
    call('HDEL', memory(row), 'order')
    call('ZREM', owner_set(row), row)
  elseif call('HEXISTS', memory(row), version) == 1 then
    call('HSET', memory(row), version .. ':aside', call('HGET', memory(row), version))
    call('HDEL', memory(row), version)
  end
end
if job.purge then
  for _, row in ipairs(call('ZRANGEBYSCORE', expiring, '-inf', job.purge)) do erase(row) end
end

for _, row in ipairs(job.used or {}) do
  if exists(row) then
    call('HINCRBY', memory(row), 'uses', 1)
    call('HSET', memory(row), 'used', job.now)
    stamp(row)
  end
end
-- New vectors, for rows whose text is still the one that was embedded.
for _, new in ipairs(job.vectors or {}) do
  if call('HGET', memory(new.row), 'revision') == new.revision then
    call('HSET', memory(new.row), unpack(new.fields))
  end
end
return 1
