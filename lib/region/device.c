// SPDX-License-Identifier: MIT
/* Finding a device's node, and formatting the device through it. */
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/shmbell_device.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/stdfd.h"
#include "region/region.h"

#define CLASS "/sys/class/shmbell"
#define NO_MATCH SHMBELL_DEVICE_NAMES /* trusted less than any name */

/*
 * Only a node that opens can be asked for its names, and a container may have no /sys. So both are
 * searched. A match is the kind of name that equals the label: the lower, the more it is trusted.
 */
struct search {
	const char *label;
	int fd, fd_match; /* the best of the nodes that open */
	int listed_match; /* the best of the devices that /sys lists */
	bool listed_any;
	char path[NAME_MAX + sizeof("/dev/")]; /* that device's node, else one that was denied */
};

int device_check_name(const char *label)
{
	size_t length = strlen(label);

	if (!length)
		return fail(EINVAL, "the label is empty");
	if (length >= SHMBELL_NAME_BYTES)
		return fail(EINVAL, "the label has %zu bytes, and the limit is %d", length,
			    SHMBELL_NAME_BYTES - 1);
	return 0;
}

int device_missing(void)
{
	return fail(ENODEV,
		    "no device has that name or label; 'shmbell doctor' lists them, and the "
		    "kernel's log says why any was refused");
}

static int open_node(const char *path)
{
	return open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

static int node_match(int fd, const char *label)
{
	struct shmbell_ioc_names names = { .size = sizeof(names) };
	int match = 0;

	if (ioctl(fd, SHMBELL_IOC_NAMES, &names))
		return NO_MATCH;
	while (match < NO_MATCH && strcmp(names.name[match], label) != 0)
		match++;
	return match;
}

static bool is_shortage(int error)
{
	return error == EMFILE || error == ENFILE || error == ENOMEM;
}

static int try_node(struct search *search, const char *path)
{
	int fd = open_node(path), match;

	if (fd < 0) {
		if (errno == EACCES || errno == EPERM)
			snprintf(search->path, sizeof(search->path), "%s", path);
		return is_shortage(errno) ? errno : 0;
	}
	match = node_match(fd, search->label);
	if (match >= search->fd_match) {
		close(fd);
		return 0;
	}
	if (search->fd >= 0)
		close(search->fd);
	search->fd = fd;
	search->fd_match = match;
	return 0;
}

static int try_listed(struct search *search, const char *folder)
{
	static const char *const files[NO_MATCH] = { "name", "label", "header_label" };
	size_t length = strlen(search->label);

	search->listed_any = true;
	for (int match = 0; match < NO_MATCH && match < search->listed_match; match++) {
		char path[PATH_MAX], line[SHMBELL_NAME_BYTES + 1];
		ssize_t bytes;
		int fd;

		snprintf(path, sizeof(path), "%s/%s", folder, files[match]);
		fd = open(path, O_RDONLY | O_CLOEXEC);
		if (fd < 0)
			return is_shortage(errno) ? errno : 0;
		bytes = read(fd, line, sizeof(line));
		close(fd);
		if (bytes == (ssize_t)length + 1 && !memcmp(line, search->label, length)) {
			search->listed_match = match;
			snprintf(search->path, sizeof(search->path), "/dev%s",
				 strrchr(folder, '/'));
		}
	}
	return 0;
}

static int stop_on_shortage(const char *path UNUSED, int error)
{
	return is_shortage(error);
}

/* This and @try give an errno only if descriptors or memory ran out. */
static int try_each(struct search *search, const char *pattern,
		    int (*try)(struct search *search, const char *path))
{
	glob_t paths = { 0 };
	int error = glob(pattern, 0, stop_on_shortage, &paths);

	error = error == GLOB_ABORTED ? errno : error == GLOB_NOSPACE ? ENOMEM : 0;
	for (size_t i = 0; !error && i < paths.gl_pathc; i++)
		error = try(search, paths.gl_pathv[i]);
	globfree(&paths);
	return error;
}

static int listed_node_refused(const char *path)
{
	int fd = open_node(path), error = errno;

	if (fd >= 0) {
		close(fd);
		return fail(ENODEV, "%s is not the device's node, or the device has just changed",
			    path);
	}
	if (error == EACCES || error == EPERM)
		return fail(EACCES, "user %u is denied the device's node, %s; grant access",
			    geteuid(), path);
	return fail(ENODEV, "the device's node %s is missing (%s); provide it", path,
		    text_errno(error).s);
}

static int not_found(const struct search *search)
{
	if (search->listed_match != NO_MATCH)
		return listed_node_refused(search->path);
	if (search->listed_any)
		return device_missing();
	if (*search->path)
		return fail(EACCES, "user %u is denied %s, which may be its node; grant access",
			    geteuid(), search->path);
	if (access("/sys/module", F_OK))
		return fail(ENODEV, "no node /dev/shmbell-* here is that device's; provide it");
	if (access("/sys/module/shmbell_ivshmem", F_OK) && access("/sys/module/shmbell_dt", F_OK))
		return fail(ENODEV, "no driver is loaded; load shmbell_ivshmem or shmbell_dt");
	return device_missing();
}

int device_open_node(const char *label)
{
	struct search search = {
		.label = label,
		.fd = -1,
		.fd_match = NO_MATCH,
		.listed_match = NO_MATCH,
	};
	int error;

	stdfd_reserve();
	error = try_each(&search, "/dev/shmbell-*", try_node);
	error = error ?: try_each(&search, CLASS "/*", try_listed);
	stdfd_release();
	/* A label in a header must not stand in for a device that has a better right to it. */
	if (!error && search.fd >= 0 && search.fd_match <= search.listed_match)
		return search.fd;
	if (search.fd >= 0)
		close(search.fd);
	if (error)
		return fail(error, "cannot look for the device's node: %s", text_errno(error).s);
	return not_found(&search);
}

int device_format(const char *label, struct shmbell_ioc_format *request)
{
	int node = device_open_node(label), error;

	if (node < 0)
		return node;
	memcpy(request->name, label, strlen(label));
	error = ioctl(node, SHMBELL_IOC_FORMAT, request) ? errno : 0;
	close(node);
	if (error == ENODEV)
		return device_missing();
	return error ? region_format_refused(request, error) : 0;
}
