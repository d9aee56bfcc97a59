// SPDX-License-Identifier: MIT
/* shmbell send and shmbell recv. */
#include <stdio.h>
#include <unistd.h>

#include "stream.h"

#define DEFAULT_RING_BYTES (4 << 20)

static const char *const summaries[STREAM_RANKS] = {
	[STREAM_SENDER] = "Usage: shmbell send [OPTION...] ADDRESS\n"
			  "Carry standard input to 'shmbell recv ADDRESS'.",
	[STREAM_RECEIVER] = "Usage: shmbell recv [OPTION...] ADDRESS\n"
			    "Write what 'shmbell send ADDRESS' reads to standard output.",
};

static const char details[] =
	" Either may start first.\n"
	"\n"
	"      --timeout TIME  how long to wait for the other end (default: for ever)\n"
	"      --buffer SIZE   the shared buffer, if this end starts first (default: 4MiB)\n"
	"  -q, --quiet         show no progress on a terminal\n"
	"  -h, --help          show this text\n"
	"\n"
	"Exit status: 0 once the receiver has written everything; 1 if the stream was\n"
	"cut or never began; 2 for wrong usage.\n";

static int stream_main(enum stream_rank rank, int argc, char **argv)
{
	static const struct option options[] = {
		{ "buffer", required_argument, NULL, 'b' },
		{ "help", no_argument, NULL, 'h' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "timeout", required_argument, NULL, 't' },
		{ 0 },
	};
	bool sending = rank == STREAM_SENDER;
	/* Progress would run through data that is typed or shown on the terminal. */
	bool progress = !isatty(sending ? STDIN_FILENO : STDOUT_FILENO);
	struct stream stream = { .rank = rank };
	uint64_t ring_bytes = DEFAULT_RING_BYTES;
	int64_t timeout_ns = SHMBELL_FOREVER;
	int option;

	while ((option = cli_option(argc, argv, ":hq", options)) != -1) {
		switch (option) {
		case 'b':
			ring_bytes = cli_parse_size("--buffer", optarg, 4 << 10, 1ULL << 40);
			break;
		case 'h':
			printf("%s%s", summaries[rank], details);
			return EXIT_SUCCESS;
		case 'q':
			progress = false;
			break;
		case 't':
			timeout_ns = cli_parse_time("--timeout", optarg, 0, SHMBELL_FOREVER);
			break;
		}
	}
	if (optind == argc)
		cli_usage_error("no address given");
	if (optind + 1 < argc)
		cli_usage_error("unexpected argument '%s' after the address", argv[optind + 1]);
	cli_address(argv[optind], stream.address);

	meter_init(&stream.meter, sending ? "sent" : "received", progress);
	stream_pair(&stream, ring_bytes, timeout_ns);
	stream_carry(&stream);
	shmbell_leave(stream.group);
	meter_finish(&stream.meter, stream.position);
	return EXIT_SUCCESS;
}

int send_main(int argc, char **argv)
{
	return stream_main(STREAM_SENDER, argc, argv);
}

int recv_main(int argc, char **argv)
{
	return stream_main(STREAM_RECEIVER, argc, argv);
}
