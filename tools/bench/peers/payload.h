/* SPDX-License-Identifier: MIT */
/* Long messages that the sender writes and the receiver reads, the same for every carrier. */
#ifndef BENCH_PEERS_PAYLOAD_H
#define BENCH_PEERS_PAYLOAD_H

#include "../traffic.h"

/* Fill all of @buffer with the data of message number @serial. */
void payload_write(void *buffer, size_t bytes, uint64_t serial);

/* Read all of @buffer, and fail unless it holds that data. */
void payload_check(const void *buffer, size_t bytes, uint64_t serial);

/* Half the round trip of a ping-pong that writes each message first, and checks it on arrival. */
double payload_latency(struct link *link, move_fn *send, move_fn *receive, int64_t time_ns);

#endif /* BENCH_PEERS_PAYLOAD_H */
