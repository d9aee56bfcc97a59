// SPDX-License-Identifier: MIT
#include "notes.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "backend/smem/socket.h"
#include "base/fork.h"

struct input *script;
int ranks;

/* The library puts it into the wire's form, which is then spoilt on the way. */
void send_note(int fd, enum smem_note_type type, int rank)
{
	struct smem_note note = { .type = type,
				  .rank = (uint16_t)rank,
				  .ranks = (uint16_t)ranks,
				  .version = SMEM_VERSION };
	struct smem_wire relay;
	int far;

	note.kind = take_below(script, EINVAL + 1);
	note.detail = take_below(script, 2);
	relay.fd = private_fd(serial_pair(&far));
	smem_note_send(&relay, &note, 1);
	EXPECT(recv(far, &note, sizeof(note), 0) == sizeof(note));
	private_close(&relay.fd);
	serial_close(&far);
	send(fd, &note, take_damage(script, &note, sizeof(note)), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* What we pass on to the vendor library must mean the same endpoint. */
static void fuzz_endpoint(void)
{
	char *name = take_string(script), url[SMEM_URL_BYTES];
	union smem_endpoint where, again;

	if (!expect_result(smem_endpoint_parse(name, &where), EINVAL)) {
		smem_endpoint_url(&where, url);
		EXPECT(!smem_endpoint_parse(url + strlen("tcp://"), &again));
		EXPECT(!memcmp(&where.v6, &again.v6, sizeof(where.v6)));
	}
	free(name);
}

void fuzz(struct input *input)
{
	static void (*const parsers[])(void) = { fuzz_hub, fuzz_member, fuzz_endpoint };

	script = input;
	ranks = (int)take_below(input, 3) + 2;
	serial_reset();
	take_among(input, parsers)();
}
