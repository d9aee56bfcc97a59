// SPDX-License-Identifier: MIT
/* Telemetry addresses, and whom we listen to. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../cli.h"
#include "listener.h"

#define GATORD_NAME "\0gatord_namespace"

struct place {
	struct sockaddr_un name;
	socklen_t length;
};

static struct place parse_address(const char *address)
{
	struct place place = { { .sun_family = AF_UNIX }, sizeof(place.name) };
	size_t length = strlen(address), most = sizeof(place.name.sun_path) - (*address != '@');

	/* The zeros that fill up the structure are part of gatord's name. */
	if (!strcmp(address, "gatord")) {
		memcpy(place.name.sun_path, GATORD_NAME, sizeof(GATORD_NAME));
		return place;
	}
	if (*address == '@' ? length == 1 : !strchr(address, '/'))
		cli_usage_error("address '%s' is not @NAME, a path with a '/', or gatord", address);
	if (length > most)
		cli_usage_error("address '%s' is longer than %zu bytes", address, most);
	memcpy(place.name.sun_path, address, length);
	if (*address == '@') {
		place.name.sun_path[0] = '\0';
		place.length = offsetof(struct sockaddr_un, sun_path) + length;
	}
	return place;
}

static int new_socket(void)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		cli_fail("cannot make a socket: %s", strerror(errno));
	return fd;
}

/* A collector that was killed leaves its socket's file behind. */
static void remove_stale_file(const struct place *place)
{
	const char *path = place->name.sun_path;
	struct stat file;
	int probe;

	if (lstat(path, &file))
		return;
	if (!S_ISSOCK(file.st_mode))
		cli_fail("cannot listen at %s: it exists, and is not a socket", path);
	probe = new_socket();
	if (connect(probe, (const struct sockaddr *)&place->name, place->length) &&
	    errno == ECONNREFUSED)
		unlink(path);
	close(probe);
}

void listener_open(struct listener *listener, const struct collect_config *config)
{
	struct place place = parse_address(config->address);
	bool is_file = place.name.sun_path[0];
	mode_t mask;
	int error;

	*listener = (struct listener){ .config = config, .fd = new_socket(), .refused = geteuid() };
	if (is_file)
		remove_stale_file(&place);
	mask = umask(config->any_user ? 0111 : 0177);
	error = bind(listener->fd, (const struct sockaddr *)&place.name, place.length);
	umask(mask);
	if (error || listen(listener->fd, SOMAXCONN))
		cli_fail("cannot listen at %s: %s", config->address, strerror(errno));
	if (is_file)
		lstat(config->address, &listener->file);
}

int listener_accept(struct listener *listener, pid_t *pid)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);

	if (fd < 0)
		return -errno;
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	*pid = peer.pid;
	if (peer.uid == geteuid() || listener->config->any_user)
		return fd;

	/* Producers try again and again. */
	if (peer.uid != listener->refused)
		cli_error("refusing pid %d, which belongs to another user (uid %u)", peer.pid,
			  peer.uid);
	listener->refused = peer.uid;
	close(fd);
	return -EPERM;
}

void listener_close(struct listener *listener)
{
	struct stat file;

	if (listener->fd < 0)
		return;
	/* The name may have passed to somebody else. */
	if (S_ISSOCK(listener->file.st_mode) && !lstat(listener->config->address, &file) &&
	    file.st_dev == listener->file.st_dev && file.st_ino == listener->file.st_ino)
		unlink(listener->config->address);
	close(listener->fd);
	listener->fd = -1;
}
