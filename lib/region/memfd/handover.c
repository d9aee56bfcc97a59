// SPDX-License-Identifier: MIT
/*
 * Passing the memfd from a member to a caller.
 *
 * A member that cannot tell who the caller is lets the kernel decide. It sends an O_PATH descriptor,
 * which can be neither read nor mapped. The caller has to open that through /proc, where the file's
 * owner, group and mode are checked against its real ids.
 */
#include "region/memfd/memfd.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "region/passing.h"

int memfd_reopen(int fd, int flags)
{
	char path[MEMFD_FD_PATH_BYTES];

	memfd_fd_path(path, fd);
	fd = private_fd(open(path, flags | O_CLOEXEC));
	return fd < 0 ? -errno : fd;
}

void memfd_refuse(int connection, enum memfd_refusal why)
{
	const struct memfd_answer answer = { .refused = why, .version = MEMFD_VERSION };

	pass_send(connection, &answer, sizeof(answer), -1);
}

/* If no answer goes out, the caller sees the connection close and asks again. */
void memfd_hand_over(const struct memfd_region *m, int connection, bool admitted)
{
	const struct memfd_answer answer = { .version = MEMFD_VERSION, .shape = m->region.shape };
	int fd = admitted ? m->memfd : memfd_reopen(m->memfd, O_PATH);

	if (fd >= 0)
		pass_send(connection, &answer, sizeof(answer), fd);
	else if (fd != -EMFILE && fd != -ENFILE)
		memfd_refuse(connection, REFUSED_UNKNOWN);
	if (!admitted)
		private_close(&fd);
}

static int open_path(const struct ids *ids, int path)
{
	struct stat inode;
	int fd;

	/* Opening a device or a FIFO has effects. */
	if (fstat(path, &inode) || !S_ISREG(inode.st_mode) || inode.st_nlink)
		return -EPROTO;
	/* The kernel would let root in. */
	if (ids_admit_self(ids, &inode) == VERDICT_NO)
		return -EACCES;
	fd = memfd_reopen(path, O_RDWR);
	return fd == -ENOENT ? -ENOKEY : fd;
}

static int check_answer(const struct memfd_answer *answer, ssize_t bytes, bool with_fd)
{
	if (bytes == -EMFILE)
		return -EMFILE;
	if (bytes <= 0 || (bytes == sizeof(*answer) && answer->refused == MEMFD_NOTICE))
		return -ECONNRESET;
	if (bytes != sizeof(*answer))
		return -EPROTO;
	if (answer->refused)
		return answer->refused == REFUSED_UNKNOWN ? -ENOKEY : -EACCES;
	return answer->version == MEMFD_VERSION && with_fd ? 0 : -EPROTO;
}

int memfd_receive_answer(const struct ids *ids, int connection, struct memfd_answer *answer)
{
	ssize_t bytes;
	int fd = private_fd(pass_receive(connection, answer, sizeof(*answer), &bytes));
	int ret = check_answer(answer, bytes, fd >= 0);

	if (!ret && !(fcntl(fd, F_GETFL) & O_PATH))
		return fd;
	ret = ret ?: open_path(ids, fd);
	private_close(&fd);
	return ret;
}

int memfd_not_given(const struct region_name *name, int error)
{
	const struct region_request request = { .name = *name };

	if (error == EACCES && name->directory[0])
		return fail(EACCES,
			    "the directory has another user's region, whose mode and group do not "
			    "admit user %u",
			    geteuid());
	if (error == EACCES && name->owner == geteuid())
		return fail(EACCES, "the name is taken by another user");
	if (error == EACCES || error == ENOENT)
		return region_refused(&request, error, NULL, 0);
	if (error == ENOKEY)
		return fail(EACCES,
			    "a member cannot tell who user %u is, and without /proc on both sides "
			    "the kernel cannot check in its place",
			    geteuid());
	if (error == EPROTO)
		return fail(EPROTO, "a member's library is of another version");
	return fail(error, "cannot get the region from a member: %s", text_errno(error).s);
}

/* Anybody can bind an abstract name, but only the owner can make a memfd that is the owner's. */
int memfd_check_owner(const struct ids *ids, const struct region_name *name, int fd,
		      struct stat *inode)
{
	if (fstat(fd, inode))
		return fail_errno("examine the memfd");
	if (name->any_owner || ids_owns(ids, name->owner, fd, inode))
		return 0;
	if (inode->st_uid == name->owner)
		return fail(EACCES,
			    "cannot tell whose region has the name: this user namespace shows both "
			    "user %u and all users that it does not map as that",
			    name->owner);
	if (name->directory[0] && name->owner == geteuid())
		return fail(EACCES,
			    "the directory has a region of user %u; if that is meant, end the "
			    "address with @%u",
			    inode->st_uid, inode->st_uid);
	return fail(EACCES, "the name is taken by a region of user %u, not of user %u",
		    inode->st_uid, name->owner);
}
