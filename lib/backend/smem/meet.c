// SPDX-License-Identifier: MIT
/* Waiting at the hub until all ranks have come. The vendor library has no part in this. */
#include <inttypes.h>
#include <unistd.h>

#include "backend/pids.h"
#include "backend/smem/hub.h"
#include "backend/smem/smem.h"
#include "base/await.h"
#include "base/job.h"

#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE (50 * MILLISECOND)

struct meeting {
	struct smem_note hello;
	int64_t deadline;
	int awaited; /* 0 while the hub has said nothing */
	int dial_error; /* why the latest connection could not be made, or 0 */
};

static int pid_of(const struct meeting *m, const struct smem_note *note)
{
	return note->place && note->place == m->hello.place ? (int)(note->pid & INT32_MAX) : 0;
}

static int differs(const char *name, uint64_t ours, uint64_t theirs)
{
	return fail(EINVAL, "%s is %" PRIu64 ", but rank 0 gave %" PRIu64, name, ours, theirs);
}

static int word_refusal(const struct meeting *m, const struct smem_note *note)
{
	if (note->version != m->hello.version)
		return fail(EPROTO, "rank 0 has another version of shmbell");
	if (note->kind == EBUSY)
		return fail(EBUSY, "%s is held", text_rank(note->rank, pid_of(m, note)).s);
	if (!m->hello.rank)
		return fail((int)note->kind, "cannot connect to all ranks: %s",
			    text_errno((int)note->kind).s);
	if (note->kind == EACCES)
		return job_refused();
	if (note->ranks != m->hello.ranks)
		return differs("ranks", m->hello.ranks, note->ranks);
	if (note->bytes != m->hello.bytes)
		return differs("memory_bytes", m->hello.bytes, note->bytes);
	return differs("common_bytes", m->hello.common, note->common);
}

/* Gives -EAGAIN, unworded, if the time is up or the connection leads nowhere. */
static int listen_to_hub(struct smem *s, struct meeting *m)
{
	struct smem_note note;

	for (int members = 0; members < s->group.ranks;) {
		int ret = smem_note_read(&s->wire, MAX_RANKS, &note);

		if (ret == -EAGAIN) {
			if (!fd_await(s->wire.fd, POLLIN, m->deadline))
				return -EAGAIN;
		} else if (!ret && note.type == SMEM_REFUSAL) {
			return word_refusal(m, &note);
		} else if (!ret && note.type == SMEM_WAITING && clock_now() < m->deadline) {
			m->awaited = note.rank;
		} else if (!ret && note.type == SMEM_MEMBER && note.rank == members) {
			s->members[members++].pid = pid_of(m, &note);
		} else {
			if (clock_now() < m->deadline)
				m->awaited = 0;
			return -EAGAIN;
		}
	}
	return 0;
}

static int dial(struct smem *s, const union smem_endpoint *where, struct meeting *m)
{
	socklen_t bytes = sizeof(m->dial_error);
	int fd = smem_socket(where);

	if (fd < 0)
		return fd;
	s->wire = (struct smem_wire){ .fd = fd };
	if (connect(fd, &where->any, sizeof(*where)) && errno != EINPROGRESS)
		m->dial_error = errno;
	else if (fd_await(fd, POLLOUT, m->deadline))
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &m->dial_error, &bytes);
	else
		return -EAGAIN;
	if (m->dial_error)
		return -EAGAIN;
	smem_note_send(&s->wire, &m->hello, 1);
	return listen_to_hub(s, m);
}

/* The port may be closed yet, or belong to the store of a group that is just ending. */
static int keep_dialling(struct smem *s, const union smem_endpoint *where, struct meeting *m)
{
	int64_t pause = FIRST_PAUSE;
	int ret;

	while ((ret = dial(s, where, m)) == -EAGAIN) {
		private_close(&s->wire.fd);
		fd_await(-1, 0, (int64_t)min_u64(clock_now() + pause, m->deadline));
		if (clock_now() >= m->deadline)
			break;
		pause = (int64_t)min_u64(2 * pause, LONGEST_PAUSE);
	}
	return ret;
}

static int timed_out(const struct meeting *m, int64_t timeout_ns)
{
	struct text time = text_time(timeout_ns);

	if (m->awaited)
		return fail(ETIMEDOUT, "timed out after %s waiting for rank %d", time.s,
			    m->awaited);
	if (!m->hello.rank)
		return fail(ETIMEDOUT, "timed out after %s waiting for the other ranks", time.s);
	return fail(ETIMEDOUT, "timed out after %s waiting for rank 0: %s", time.s,
		    m->dial_error ?
			    text_errno(m->dial_error).s :
			    "it is stopped, or a complete group or another program has the port");
}

int smem_meet(struct smem *s, union smem_endpoint *where, const struct shmbell_config *config,
	      uint64_t job, int64_t deadline)
{
	struct meeting m = { .deadline = deadline };
	int ret;

	m.hello = (struct smem_note){ .type = SMEM_HELLO,
				      .rank = (uint16_t)config->rank,
				      .ranks = (uint16_t)config->ranks,
				      .version = SMEM_VERSION,
				      .pid = (uint32_t)getpid(),
				      .kind = (uint32_t)(job >> 32),
				      .detail = (uint32_t)job,
				      .place = pid_space(),
				      .bytes = config->memory_bytes,
				      .common = config->common_bytes };
	if (config->rank)
		ret = keep_dialling(s, where, &m);
	else
		ret = smem_hub_start(where, &m.hello, &s->wire.fd) ?: listen_to_hub(s, &m);
	s->members[config->rank].pid = getpid();
	return ret == -EAGAIN ? timed_out(&m, config->timeout_ns) : ret;
}
