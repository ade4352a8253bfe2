-- Corrects a consumer group's count of the entries that it has read, if few are left to read.
--
-- KEYS: the stream. ARGV: the group, and how many entries are too many to count.

local function named(pairs)
  local fields = {}
  for at = 1, #pairs, 2 do
    fields[pairs[at]] = pairs[at + 1]
  end
  return fields
end

for _, described in ipairs(redis.call('XINFO', 'GROUPS', KEYS[1])) do
  local group = named(described)
  if group['name'] == ARGV[1] then
    local last = group['last-delivered-id']
    local left = #redis.call('XRANGE', KEYS[1], '(' .. last, '+', 'COUNT', ARGV[2])
    if left < tonumber(ARGV[2]) then
      local added = named(redis.call('XINFO', 'STREAM', KEYS[1]))['entries-added']
      redis.call('XGROUP', 'SETID', KEYS[1], ARGV[1], last, 'ENTRIESREAD', added - left)
    end
  end
end
