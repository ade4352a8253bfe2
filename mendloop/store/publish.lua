-- Publishes inbound entries: drops those seen before, and gives each of the rest its place in
-- its session's order.
--
-- KEYS: the inbound stream; then for each entry its sequence, order and seen keys.
-- ARGV: the keys' lifetime in ms, and how much order to keep; then for each entry its role
-- ('turn', 'read', 'outcome' or 'end'), id, type, session and body.
-- Returns each entry's position, negated if it had been published before.

local function whole(number)
  return string.format('%.0f', number)
end

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
local ttl, kept = ARGV[1], tonumber(ARGV[2])
local positions = {}

for entry = 0, (#KEYS - 1) / 3 - 1 do
  local sequence, order, seen = unpack(KEYS, 2 + entry * 3, 4 + entry * 3)
  local role, id, kind, session, body = unpack(ARGV, 3 + entry * 5, 7 + entry * 5)
  local earlier = redis.call('GET', seen)
  if earlier then
    positions[entry + 1] = '-' .. earlier
  else
    local state = redis.call('HMGET', sequence, 'epoch', 'seq', 'state')
    local epoch, seq = tonumber(state[1]) or 0, tonumber(state[2]) or 0
    local after = epoch + seq
    -- A late outcome belongs to the run that closed. A turn or a read opens the next one.
    local reopens = state[3] == 'closed' and (role == 'turn' or role == 'read')
    local now_state = state[3]
    if not state[3] or state[3] == 'restored' or reopens then
      epoch, seq, now_state = math.max(now, after + 1), 0, 'open'
    end
    seq = seq + 1
    local position = whole(epoch + seq)
    redis.call('XADD', KEYS[1], '*', 'type', kind, 'session', session,
      'epoch', whole(epoch), 'seq', whole(seq), 'after', whole(after), 'body', body)
    redis.call('HSET', sequence, 'epoch', whole(epoch), 'seq', whole(seq),
      'state', role == 'end' and 'closed' or now_state)
    redis.call('PEXPIRE', sequence, ttl)
    redis.call('SET', seen, position, 'PX', ttl)
    if role == 'turn' or role == 'end' then
      redis.call('ZADD', order, position, id)
      if seq % 100 == 1 then
        redis.call('ZREMRANGEBYRANK', order, 0, whole(-kept - 1))
      end
      redis.call('PEXPIRE', order, ttl)
    end
    positions[entry + 1] = position
  end
end
return positions
