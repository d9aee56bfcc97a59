// SPDX-License-Identifier: MIT
#include "backend/smem/note.h"

#include <endian.h>
#include <errno.h>
#include <sys/socket.h>

#include "base/fork.h"
#include "base/rankset.h"

#define MAGIC 0x316d6273 /* "sbm1" */

_Static_assert(sizeof(struct smem_note) == 48, "no padding");

/* To the wire's byte order, or back. */
static struct smem_note convert(const struct smem_note *note)
{
	return (struct smem_note){
		.magic = htole32(MAGIC),
		.type = htole16(note->type),
		.rank = htole16(note->rank),
		.ranks = htole16(note->ranks),
		.version = htole16(note->version),
		.pid = htole32(note->pid),
		.kind = htole32(note->kind),
		.detail = htole32(note->detail),
		.place = htole64(note->place),
		.bytes = htole64(note->bytes),
		.common = htole64(note->common),
	};
}

void smem_note_send(const struct smem_wire *wire, const struct smem_note *notes, size_t count)
{
	struct smem_note out[MAX_RANKS];
	ssize_t sent;

	if (wire->fd < 0 || !count || !private_intact(wire->fd))
		return;
	for (size_t i = 0; i < count; i++)
		out[i] = convert(&notes[i]);
	sent = send(wire->fd, out, count * sizeof(*out), MSG_NOSIGNAL);
	if (sent < 0 ? errno == EAGAIN : (size_t)sent < count * sizeof(*out))
		shutdown(wire->fd, SHUT_RDWR);
}

int smem_note_read(struct smem_wire *wire, int ranks, struct smem_note *note)
{
	ssize_t more;

	if (!private_intact(wire->fd))
		return -ECONNRESET;
	more = recv(wire->fd, (char *)&wire->part + wire->got, sizeof(wire->part) - wire->got,
		    MSG_DONTWAIT);
	if (more <= 0)
		return more && (errno == EAGAIN || errno == EINTR) ? -EAGAIN : -ECONNRESET;
	wire->got += (uint32_t)more;
	if (wire->got < sizeof(wire->part))
		return -EAGAIN;
	wire->got = 0;
	*note = convert(&wire->part);
	return wire->part.magic == note->magic && note->rank < ranks ? 0 : -EPROTO;
}
