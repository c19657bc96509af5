std = 'lua51'
read_globals = { 'redis', 'struct', 'cmsgpack', 'KEYS', 'ARGV' }
