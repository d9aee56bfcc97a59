// SPDX-License-Identifier: MIT
#include "transport/packet.h"

/* Move past @bytes of the present piece, and give where they are. */
static const char *advance(struct payload *payload, size_t bytes)
{
	const char *data = bytes ? (const char *)payload->iov->iov_base + payload->offset : NULL;

	payload->sent += bytes;
	payload->offset += bytes;
	if (payload->offset == payload->iov->iov_len) {
		payload->iov++;
		payload->offset = 0;
	}
	return data;
}

void payload_gather(struct payload *payload, void *to, size_t bytes,
		    void *(*copy)(void *to, const void *from, size_t bytes))
{
	while (bytes) {
		size_t piece = min_u64(bytes, payload->iov->iov_len - payload->offset);
		const char *from = advance(payload, piece);

		if (piece)
			to = copy(to, from, piece);
		bytes -= piece;
	}
}

const void *payload_take(struct payload *payload, void *scratch, size_t bytes)
{
	if (bytes && payload->iov->iov_len - payload->offset >= bytes)
		return advance(payload, bytes);
	payload_copy(payload, scratch, bytes);
	return scratch;
}
