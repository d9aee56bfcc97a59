// SPDX-License-Identifier: MIT
/* The descriptors that this process has for a buffer or frame. */
#include "buffer/parcel.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "buffer/hold.h"

int attachment_create(struct attachment **attachment)
{
	*attachment = calloc(1, sizeof(**attachment));
	if (!*attachment)
		return fail(ENOMEM, "out of memory");
	(*attachment)->users = 1;
	return 0;
}

struct attachment *attachment_get(struct attachment *attachment)
{
	if (attachment)
		attachment->users++;
	return attachment;
}

void attachment_put(struct attachment *attachment)
{
	if (!attachment || --attachment->users)
		return;
	shm_close_kept(attachment->fds, attachment->count);
	free(attachment);
}

static void keep(struct attachment *attachment, unsigned int count)
{
	attachment->count = count;
	for (unsigned int i = 0; i < count; i++)
		private_keep(attachment->fds[i]);
}

void attachment_claim(struct loans *loans, struct attachment *attachment, uint64_t link)
{
	int count;

	/* The claim hands them over, and no child may be forked until they are ours again. */
	fork_hold();
	count = shm_parcel_claim(loans->shm, link_rank(link), parcel_key(link), attachment->fds,
				 SHMBELL_MAX_FDS);
	keep(attachment, count < 0 ? 0 : (unsigned int)count);
	fork_release();
}

/* All or none. Gives 0 or a negative errno. */
static int duplicate(int *copies, const int *fds, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		int error;

		copies[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
		if (copies[i] >= 0)
			continue;
		/* That is how fcntl() says that the limit is below the first number asked for. */
		error = errno == EINVAL ? EMFILE : errno;
		while (i--)
			close(copies[i]);
		return -error;
	}
	return 0;
}

static int cannot_copy(const struct loans *loans, const char *call, int error)
{
	return fail(-error, "%s on %s: the descriptors cannot be copied: %s", call,
		    loans->ep->address, text_errno(-error).s);
}

int loan_attach_fds(struct loans *loans, const void *data, const int *fds, unsigned int count)
{
	const char *call = "attaching descriptors";
	struct holding *hold = hold_find(loans, data);
	struct attachment *attachment;
	int ret;

	if (!hold)
		return hold_missing(loans, call, data);
	if (attachment_create(&attachment))
		return cannot_copy(loans, call, -ENOMEM);
	fork_hold();
	ret = duplicate(attachment->fds, fds, count);
	keep(attachment, ret ? 0 : count);
	fork_release();
	if (ret) {
		attachment_put(attachment);
		return cannot_copy(loans, call, ret);
	}
	attachment_put(hold->attachment);
	hold->attachment = attachment;
	return 0;
}

int loan_frame_fds(struct loans *loans, const void *data, int *fds, unsigned int room)
{
	const char *call = "getting a frame's descriptors";
	const struct holding *hold = hold_find(loans, data);
	unsigned int count = hold && hold->attachment ? hold->attachment->count : 0;
	int ret;

	if (!hold)
		return hold_missing(loans, call, data);
	if (!count)
		return 0;
	if (count > room)
		return fail(EMSGSIZE, "%s on %s: it has %u, and there is room for %u", call,
			    loans->ep->address, count, room);
	ret = duplicate(fds, hold->attachment->fds, count);
	return ret ? cannot_copy(loans, call, ret) : (int)count;
}
