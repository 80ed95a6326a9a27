-- The atomic steps of a Redis store. ARGV[1] names one. Times stay text: Lua prints 14 digits.
local status, ids, due, journal, buckets, hours, models = unpack(KEYS)
local ENTRY_BYTES, AT_ONCE = 32, 2000

local function in_parts(command, key, values, each)
  for from = 1, #values, AT_ONCE do
    local reply = redis.call(command, key, unpack(values, from, math.min(from + AT_ONCE - 1, #values)))
    if each then each(reply) end
  end
end

-- The records of some ids end to end, their sizes, and a digest that shows whether any has changed.
local function records_of(names)
  local records, sizes = {}, {}
  in_parts('HMGET', ids, names, function(reply)
    for _, record in ipairs(reply) do
      records[#records + 1] = record or ''
      sizes[#sizes + 1] = string.char(record and #record / ENTRY_BYTES or 0)
    end
  end)
  records, sizes = table.concat(records), table.concat(sizes)
  return records, sizes, redis.sha1hex(sizes .. records .. redis.call('LLEN', models))
end

local steps = {}

function steps.read(listed, newest, horizon, most_due)
  local names, held, others, found = cjson.decode(listed), redis.call('HGET', status, 'newest'), {}, {}
  newest = math.max(tonumber(held) or -math.huge, tonumber(newest) or -math.huge)
  if horizon ~= '' and newest > -math.huge then
    local asked = {}
    for _, name in ipairs(names) do asked[name] = true end
    found = redis.call('ZRANGEBYSCORE', due, '-inf', string.format('%.0f', newest - horizon), 'LIMIT', 0, most_due)
    for _, name in ipairs(found) do
      if not asked[name] then names[#names + 1], others[#others + 1] = name, name end
    end
  end
  local records, sizes, digest = records_of(names)
  return {held, redis.call('LRANGE', models, 0, -1), cjson.encode(others), #found, records, sizes, digest}
end

-- Gives nothing if another writer came between, and the caller starts again.
function steps.write(settings, listed, digest, valid_until, newest, places, sizes, records, anchors, moves, ...)
  local names, held = cjson.decode(listed), redis.call('HMGET', status, 'newest', 'settings')
  if held[2] and held[2] ~= settings then return redis.error_reply('SETTINGS') end
  if held[1] and tonumber(held[1]) >= tonumber(valid_until) then return false end
  if select(3, records_of(names)) ~= digest then return false end
  redis.call('HSET', status, 'settings', settings)  -- First, so that a full Redis refuses the whole.
  if newest ~= '' and (not held[1] or tonumber(newest) > tonumber(held[1])) then
    redis.call('HSET', status, 'newest', newest)
  end
  local set, anchored, gone, at = {}, {}, {}, 1
  anchors = cjson.decode(anchors)
  for i, place in ipairs(cjson.decode(places)) do
    local name, size = names[place + 1], string.byte(sizes, i) * ENTRY_BYTES
    if size == 0 then
      gone[#gone + 1] = name
    else
      local n = #set
      set[n + 1], set[n + 2], at = name, string.sub(records, at, at + size - 1), at + size
      if anchors[i] then anchored[n + 1], anchored[n + 2] = anchors[i], name end
    end
  end
  in_parts('HSET', ids, set)
  in_parts('ZADD', due, anchored)
  in_parts('HDEL', ids, gone)
  in_parts('ZREM', due, gone)
  in_parts('RPUSH', models, {...})
  if moves ~= '' then redis.call('RPUSH', journal, moves) end
  return {redis.call('LLEN', journal), redis.call('HINCRBY', status, 'journal_bytes', #moves)}
end

function steps.snapshot(with_journal, spans)
  local found = {}
  for _, span in ipairs(cjson.decode(spans)) do
    for _, hour in ipairs(redis.call('ZRANGEBYSCORE', hours, span[1], '(' .. span[2])) do
      found[#found + 1] = {hour, redis.call('HGET', buckets, hour)}
    end
  end
  local moves = with_journal == '1' and redis.call('LRANGE', journal, 0, -1) or {}
  return {redis.call('HMGET', status, 'newest', 'folds', 'rolled'), redis.call('LRANGE', models, 0, -1), moves, found}
end

function steps.replace(folds, batches, bytes, rolled)
  if (redis.call('HGET', status, 'folds') or '0') ~= folds or redis.call('LLEN', journal) < tonumber(batches) then
    return false
  end
  redis.call('HSET', status, 'folds', folds + 1, 'rolled', rolled)
  redis.call('HINCRBY', status, 'journal_bytes', -bytes)
  redis.call('LTRIM', journal, batches, -1)
  for i = 6, #ARGV, 2 do
    if ARGV[i + 1] == '' then
      redis.call('HDEL', buckets, ARGV[i])
      redis.call('ZREM', hours, ARGV[i])
    else
      redis.call('HSET', buckets, ARGV[i], ARGV[i + 1])
      redis.call('ZADD', hours, ARGV[i], ARGV[i])
    end
  end
  return true
end

return steps[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, 200)))
