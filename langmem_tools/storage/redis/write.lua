-- Every write to Redis, all or nothing. docs/storage-format.md describes the keys.
-- A "row" is `<owner key>.<id>`. Numbers arrive as text, which Lua does not round.
local prefix, job = ARGV[1], cjson.decode(ARGV[2])
local call, expiring = redis.call, prefix .. 'expiring'

local function memory(row) return prefix .. 'memory:' .. row end
local function listing(row) return prefix .. 'owner:' .. row:match('^%x+') end
local function written_by(author) return prefix .. 'author:' .. author end
local function latest(key) return tonumber(call('ZREVRANGE', key, 0, 0, 'WITHSCORES')[2] or 0) end

-- Add to an index, which then lasts at least as long as the row.
local function file(row, command, key, ...)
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
  local value = string.format('%.0f', math.max(time[1] * 1e6 + time[2], latest(listing(row)) + 1))
  file(row, 'ZADD', listing(row), value, row)
  return value
end

local function authors(row)
  local found = {call('HGET', memory(row), 'author') or nil}
  for _, field in ipairs(call('HKEYS', memory(row))) do
    found[#found + 1] = field:match('^version:(%x+):')
  end
  return found
end

local function erase(row)
  for _, author in ipairs(authors(row)) do call('SREM', written_by(author), row) end
  call('DEL', memory(row))
  call('ZREM', listing(row), row)
  call('ZREM', expiring, row)
end

local function exists(row) return call('EXISTS', memory(row)) == 1 end

for owner, seen in pairs(job.seen or {}) do
  if latest(listing(owner)) ~= tonumber(seen[1]) or call('ZCARD', listing(owner)) ~= seen[2] then
    return 0
  end
end

local written = {}
for _, put in ipairs(job.puts or {}) do
  local key = memory(put.row)
  call('HSET', key, unpack(put.fields))
  if put.ttl then
    call('PEXPIRE', key, put.ttl)
    file(put.row, 'ZADD', expiring, put.expires, put.row)
  else
    call('PERSIST', key)
    call('ZREM', expiring, put.row)
  end
  call('HSET', key, 'order', stamp(put.row))
  written[put.row] = 'put'
end
for _, version in ipairs(job.versions or {}) do
  if exists(version[1]) then
    call('HSET', memory(version[1]), version[2], version[3])
    written[version[1]] = written[version[1]] or 'version'
  end
end
for row in pairs(written) do
  for _, author in ipairs(authors(row)) do
    file(row, 'SADD', written_by(author), row)
    -- Expiry leaves rows behind in an author's set, so each write clears out more than it adds.
    for _, other in ipairs(call('SRANDMEMBER', written_by(author), 2)) do
      if not exists(other) then call('SREM', written_by(author), other) end
    end
  end
end

for _, version in ipairs(job.erased_versions or {}) do
  call('HDEL', memory(version[1]), version[2])
end
for _, row in ipairs(job.erased or {}) do erase(row) end
for _, author in ipairs(job.erased_authors or {}) do
  for _, row in ipairs(call('SMEMBERS', written_by(author))) do
    local is_theirs = not exists(row) or call('HGET', memory(row), 'author') == author
    if is_theirs and written[row] ~= 'put' then erase(row) end
    for _, field in ipairs(call('HKEYS', memory(row))) do
      if field:match('^version:(%x+):') == author then call('HDEL', memory(row), field) end
    end
    if written[row] ~= 'put' then call('SREM', written_by(author), row) end
  end
end
for _, row in ipairs(job.set_aside or {}) do
  call('HDEL', memory(row), 'order')
  call('ZREM', listing(row), row)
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
for _, new in ipairs(job.vectors or {}) do
  if call('HGET', memory(new.row), 'revision') == new.revision then
    call('HSET', memory(new.row), unpack(new.fields))
  end
end
return 1
