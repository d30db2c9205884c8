# 2:9: error: schema 2 is not supported; this lockstep reads schema 1
schema: 2
subject: other
