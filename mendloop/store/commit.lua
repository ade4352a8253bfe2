-- Commits one step: checks every guard, then makes every write. It knows nothing of events.
--
-- ARGV: the type that each of KEYS must have; a count of guards and five values for each; then
-- the writes, each as an argument count, a command, a key's index and the arguments.
-- Returns 0, or the number of the guard that failed.

-- An error would not roll back, so whatever could raise one is checked before the first write.
for index, key in ipairs(KEYS) do
  local found = redis.call('TYPE', key)['ok']
  if found ~= 'none' and ARGV[index] ~= 'any' and found ~= ARGV[index] then
    return redis.error_reply('WRONGTYPE ' .. key .. ' holds a ' .. found)
  end
end

local at = #KEYS + 2
for number = 1, tonumber(ARGV[at - 1]) do
  local kind, key = ARGV[at], KEYS[tonumber(ARGV[at + 1])]
  local a, b, c = ARGV[at + 2], ARGV[at + 3], ARGV[at + 4]
  local holds
  if kind == 'equals' then
    holds = redis.call('HGET', key, a) == b
  elseif kind == 'absent' then
    holds = redis.call('HEXISTS', key, a) == 0
  elseif kind == 'leased' then
    local pending = redis.call('XPENDING', key, a, b, b, 1)
    holds = pending[1] ~= nil and pending[1][2] == c
  elseif kind == 'ends_at' then
    holds = #redis.call('XRANGE', key, '(' .. a, '+', 'COUNT', 1) == 0
  end
  if not holds then
    return number
  end
  at = at + 5
end

while at <= #ARGV do
  local last = at + 2 + tonumber(ARGV[at])
  redis.call(ARGV[at + 1], KEYS[tonumber(ARGV[at + 2])], unpack(ARGV, at + 3, last))
  at = last + 1
end
return 0
