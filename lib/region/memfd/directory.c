// SPDX-License-Identifier: MIT
/*
 * The directory of a unix: region. It is opened once, and then reached through /proc, so the length
 * of its path, a chdir and a rename do not matter.
 *
 * One that a join has made holds a mark. Only such a one has its permissions set, and is removed.
 */
#include "region/memfd/memfd.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"

#define MARK FILE_PREFIX "made"
/* Until it has its mark and permissions. On a directory for one user, the sticky bit has no other use. */
#define UNFINISHED (S_ISVTX | 0700)
#define PATIENCE (250 * MILLISECOND) /* with another process that is a few system calls from done */

static bool is_unfinished(const struct stat *inode)
{
	return S_ISDIR(inode->st_mode) && (inode->st_mode & (S_ISVTX | 0077)) == S_ISVTX;
}

static bool is_marked(int directory, const struct stat *inode)
{
	struct stat mark;

	return !fstatat(directory, MARK, &mark, AT_SYMLINK_NOFOLLOW) && S_ISREG(mark.st_mode) &&
	       mark.st_uid == inode->st_uid;
}

static int not_opened(const char *path, int error)
{
	struct stat inode;

	/* The second is for a path through the root of a process that is ending. */
	if (error == ENOENT || error == ESRCH)
		return fail(ENOENT, "there is no such region");
	if (lstat(path, &inode))
		return fail(error, "cannot reach the directory: %s", text_errno(error).s);
	if (S_ISLNK(inode.st_mode))
		return fail(ENOTDIR, "the path is a symbolic link; end it with '/' to follow that");
	if (!S_ISDIR(inode.st_mode))
		return fail(ENOTDIR, "the path is a file, and must be a directory or not exist");
	if (error == EACCES)
		return fail(EACCES,
			    "the directory has owner %u, group %u and mode %04o, and does not "
			    "admit user %u",
			    inode.st_uid, inode.st_gid, inode.st_mode & ALLPERMS, geteuid());
	return fail(error, "cannot open the directory: %s", text_errno(error).s);
}

/* Gives the descriptor, and completes @name and @prefix, which is good while that is open. */
int directory_open(struct region_name *name, char prefix[MEMFD_PREFIX_BYTES])
{
	int fd = private_fd(open(name->directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	struct stat inode;
	int error;

	if (fd < 0)
		return not_opened(name->directory, errno);
	/* The dot takes permission to search. */
	stpcpy(memfd_fd_path(prefix, fd), "/.");
	if (stat(prefix, &inode)) {
		error = errno;
		private_close(&fd);
		if (error == ENOENT)
			return fail(EIO, "unix: reaches its directory through /proc; mount that");
		return not_opened(name->directory, error);
	}
	stpcpy(memfd_fd_path(prefix, fd), "/" FILE_PREFIX);
	directory_label(name->text, &inode);
	return fd;
}

/* The memfd's name. It is the same wherever the directory is mounted, and no NAME has a ':'. */
void directory_label(char text[SHMBELL_NAME_BYTES], const struct stat *inode)
{
	memset(text, 0, SHMBELL_NAME_BYTES);
	snprintf(text, SHMBELL_NAME_BYTES, ":%llx:%llx", (unsigned long long)inode->st_dev,
		 (unsigned long long)inode->st_ino);
}

/* Let in whom the region will, whatever the umask. Does nothing unless we made the directory. */
int directory_admit(int directory, const struct region_request *request)
{
	uint32_t granted = mode_granted(request->mode);
	struct stat inode;

	if (fstat(directory, &inode) || inode.st_uid != geteuid())
		return 0;
	if (is_unfinished(&inode))
		mknodat(directory, MARK, S_IFREG, 0);
	else if (!is_marked(directory, &inode))
		return 0;
	if ((request->flags & SHMBELL_JOIN_GID) && fchown(directory, (uid_t)-1, request->gid))
		return region_refused(request, errno, NULL, 0);
	if (fchmod(directory, (inode.st_mode & S_ISGID) | 0700 | granted | (granted & 0022) >> 1))
		return fail_errno("set the directory's mode");
	return 0;
}

/*
 * Our own needs the bits that a umask may have taken. Another user's may be about to be finished. If
 * not, its maker was killed, and it is removed if it is empty.
 */
static void pass_unfinished(const char *path, int64_t deadline)
{
	int64_t patience = clock_now() + PATIENCE;
	struct stat inode;

	while (!lstat(path, &inode) && is_unfinished(&inode)) {
		if (inode.st_uid == geteuid()) {
			if (~inode.st_mode & 0700)
				fchmodat(AT_FDCWD, path, (inode.st_mode & ALLPERMS) | 0700,
					 AT_SYMLINK_NOFOLLOW);
			return;
		}
		if (clock_now() > patience) {
			rmdir(path);
			return;
		}
		if (!memfd_pause(deadline))
			return;
	}
}

/* Gives 1 if it made the directory, and 0 if something was there. */
static int make(const char *path)
{
	if (!mkdir(path, UNFINISHED))
		return 1;
	if (errno == EEXIST)
		return 0;
	if (errno == ENOENT)
		return fail(ENOENT, "cannot make the directory, since its parent does not exist");
	return fail_errno("make the directory");
}

/* As in /tmp, where anybody may have come first. */
static bool is_public(const struct stat *inode)
{
	return (inode->st_mode & (S_ISVTX | S_IWOTH)) == (S_ISVTX | S_IWOTH);
}

/* Whether a region in the directory may be a stranger's, and not one of those who share it. */
static bool open_to_strangers(int directory, const struct stat *inode)
{
	struct stat parent;

	if (is_public(inode) || fstatat(directory, "..", &parent, 0))
		return true;
	return is_public(&parent) && inode->st_uid != geteuid() && inode->st_uid != parent.st_uid;
}

/* Open the directory for a join, which makes it if need be, and fit @request to its permissions. */
int directory_enter(struct memfd_region *m, struct region_request *request, int64_t deadline)
{
	const char *path = request->name.directory;
	struct stat inode;
	int fd, made;

	do {
		made = memfd_may_create(request) ? make(path) : 0;
		if (made < 0)
			return made;
		pass_unfinished(path, deadline);
		fd = directory_open(&request->name, m->prefix);
	} while (fd == -ENOENT && memfd_may_create(request) && memfd_pause(deadline));
	if (fd < 0 && made)
		rmdir(path);
	if (fd < 0)
		return fd;
	m->directory = fd;
	if (fstat(fd, &inode))
		return fail_errno("examine the directory");
	if (open_to_strangers(fd, &inode) && !(mode_granted(request->mode) & 0006))
		request->name.any_owner = false;
	/* As for a file that is made there. */
	if ((inode.st_mode & S_ISGID) && (mode_granted(request->mode) & 0060) &&
	    !(request->flags & SHMBELL_JOIN_GID) && group_member(inode.st_gid) &&
	    id_matches(&m->ids.groups, inode.st_gid, inode.st_gid) == VERDICT_YES) {
		request->flags |= SHMBELL_JOIN_GID;
		request->gid = inode.st_gid;
	}
	return is_unfinished(&inode) && memfd_may_create(request) ? directory_admit(fd, request) :
								    0;
}

/* Word a failure of memfd_listen(). */
int directory_refused(int directory, const char *file, int error)
{
	struct stat inode = { 0 };

	fstat(directory, &inode);
	switch (error) {
	case ENOENT:
		return fail(error, "the directory has been removed");
	case EROFS:
		return fail(
			error,
			"the directory is mounted read-only, and each rank makes a socket there");
	case EACCES:
		return fail(error,
			    "user %u may not make or replace the socket %s: the directory has "
			    "owner %u, group %u and mode %04o",
			    geteuid(), file, inode.st_uid, inode.st_gid, inode.st_mode & ALLPERMS);
	case ENOTSOCK:
		return fail(error, "the directory has a file %s that is no socket; move it away",
			    file);
	case EPERM:
		if (!(inode.st_mode & S_ISVTX))
			break;
		return fail(EACCES,
			    "the directory is sticky, and another user has left the socket %s in "
			    "it; give the path of a directory inside it",
			    file);
	default:
		break;
	}
	return fail(error, "cannot make the socket %s in the directory: %s", file,
		    text_errno(error).s);
}

/* Whether @file is the name of one of our sockets. Sets *@rank as memfd_address() takes it. */
static bool parse_file(const char *file, int *rank)
{
	bool turn = !strncmp(file, FILE_PREFIX TURN_NAME, strlen(FILE_PREFIX TURN_NAME));
	size_t digits = strlen(turn ? FILE_PREFIX TURN_NAME : FILE_PREFIX);
	uint64_t number;

	if (strncmp(file, FILE_PREFIX, strlen(FILE_PREFIX)) != 0 ||
	    !text_to_number(file + digits, turn ? MAX_RANKS : MAX_RANKS - 1, &number))
		return false;
	*rank = turn ? MEMFD_TURN - (int)number : (int)number;
	return true;
}

/*
 * Give each of our sockets to @step. -EADDRINUSE: it found one in use. Otherwise gives the number of
 * files, ours or not, for which it did not give 0; the mark is not counted.
 */
static int each_socket(const struct memfd_region *m, int (*step)(const struct sockaddr_un *))
{
	_Alignas(struct dirent64) char buffer[2048];
	const struct dirent64 *entry;
	int others = 0, rank;
	ssize_t bytes;

	lseek(m->directory, 0, SEEK_SET);
	while ((bytes = getdents64(m->directory, buffer, sizeof(buffer))) > 0) {
		for (ssize_t at = 0; at < bytes; at += entry->d_reclen) {
			struct sockaddr_un address;
			int ret = 1;

			entry = (const void *)(buffer + at);
			if (parse_file(entry->d_name, &rank)) {
				memfd_address(m->prefix, rank, &address);
				ret = step(&address);
			}
			if (ret == -EADDRINUSE)
				return ret;
			others += ret && strcmp(entry->d_name, ".") != 0 &&
				  strcmp(entry->d_name, "..") != 0 &&
				  strcmp(entry->d_name, MARK) != 0;
		}
	}
	return others;
}

/* Needs the lock, so that no socket comes between the mark's going and the directory's. */
static void remove_if_ours(int directory)
{
	char link[MEMFD_FD_PATH_BYTES], path[PATH_MAX] = "", name[NAME_MAX + sizeof("../")];
	struct stat inode, parent, named;

	memfd_fd_path(link, directory);
	if (fstat(directory, &inode) || !is_marked(directory, &inode) ||
	    readlink(link, path, sizeof(path) - 1) < 0 || !strchr(path, '/'))
		return;
	snprintf(name, sizeof(name), "..%s", strrchr(path, '/'));
	if (fstatat(directory, name, &named, AT_SYMLINK_NOFOLLOW) || named.st_dev != inode.st_dev ||
	    named.st_ino != inode.st_ino || fstatat(directory, "..", &parent, 0))
		return;
	/* Only the owner can put the mark back, so others do not try in vain. */
	if (geteuid() && inode.st_uid != geteuid() &&
	    ((parent.st_mode & S_ISVTX) || faccessat(directory, "..", W_OK, AT_EACCESS)))
		return;
	if (!unlinkat(directory, MARK, 0) && unlinkat(directory, name, AT_REMOVEDIR))
		mknodat(directory, MARK, S_IFREG, 0);
}

/* A process closes its descriptors one by one, so a rank's socket may outlast the news of its death. */
static void await_the_dead(const struct memfd_region *m, int64_t deadline)
{
	for (int rank = 0; m->status && rank < (int)m->region.shape.ranks; rank++)
		while (word_state(region_holder(&m->region, rank).word) == SHMBELL_HOLDER_DIED &&
		       !memfd_is_unbound(m, rank) && memfd_pause(deadline))
			;
}

static void tidy(const struct memfd_region *m)
{
	int64_t deadline = clock_now() + PATIENCE;

	await_the_dead(m, deadline);
	/* Whoever has a socket there will come here in turn, after removing it. */
	while (each_socket(m, socket_file_probe) != -EADDRINUSE) {
		if (!flock(m->directory, LOCK_EX | LOCK_NB)) {
			if (!each_socket(m, socket_file_clear))
				remove_if_ours(m->directory);
			flock(m->directory, LOCK_UN);
			return;
		}
		if (!memfd_pause(deadline))
			return;
	}
}

/* Our own sockets have gone. The last to leave removes what the dead have left. */
void directory_leave(struct memfd_region *m)
{
	if (m->directory >= 0 && private_intact(m->directory))
		tidy(m);
	private_close(&m->directory);
}
