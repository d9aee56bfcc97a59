/* SPDX-License-Identifier: MIT */
/* What the subcommands share: messages, options, and quantities as people type and read them. */
#ifndef SHMBELL_CLI_H
#define SHMBELL_CLI_H

#include <getopt.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>

#include <shmbell/info.h>

#define EXIT_USAGE 2 /* beside EXIT_SUCCESS and EXIT_FAILURE */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CLI_PRINTF __attribute__((format(printf, 1, 2)))
#define CLI_NORETURN __attribute__((noreturn))

#define NS_PER_MS 1000000LL
#define NS_PER_S 1000000000LL

/* The subcommands. argv[0] is the subcommand's name, and the result is the exit status. */
int bench_main(int argc, char **argv);
int collect_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int format_main(int argc, char **argv);
int list_main(int argc, char **argv);
int monitor_main(int argc, char **argv);
int recv_main(int argc, char **argv);
int run_main(int argc, char **argv);
int send_main(int argc, char **argv);
int serve_main(int argc, char **argv);
int show_main(int argc, char **argv);
int top_main(int argc, char **argv);
int vendors_main(int argc, char **argv);

/* message.c */

/* Name the subcommand in later messages. main() does this. */
void cli_set_command(const char *name);

/*
 * Write "shmbell COMMAND: TEXT\n" to standard error in one piece. Control characters and invalid
 * UTF-8 anywhere in the text are written as \xNN, so arguments may be a user's own words.
 */
CLI_PRINTF void cli_error(const char *format, ...);

/* The same, then exit with EXIT_FAILURE. */
CLI_PRINTF CLI_NORETURN void cli_fail(const char *format, ...);

/* The same with a pointer to --help, then exit with EXIT_USAGE. */
CLI_PRINTF CLI_NORETURN void cli_usage_error(const char *format, ...);

/* Write @text to @shown as those do, as valid UTF-8 without controls. Returns the length. */
#define CLI_ESCAPED_BYTES(length) (4 * (length) + 1)
size_t cli_escape(char *shown, const char *text);

/* options.c. Each of these ends in cli_usage_error() when the user's text is wrong. */

/*
 * getopt_long() with our messages: the next option's value, or -1 after the last. @shorts starts
 * with ":", or with "+:" to stop at the first argument that is not an option.
 */
int cli_option(int argc, char **argv, const char *shorts, const struct option *longs);

/* Refuse what is left from optind on. */
void cli_no_more_arguments(int argc, char **argv);

/* Check @address (NULL means $SHMBELL_ADDRESS), and write it with its scheme. */
void cli_address(const char *address, char resolved[SHMBELL_ADDRESS_BYTES]);
/* The path in an operand that is a directory, with or without "unix:". Else a usage error. */
const char *cli_directory(const char *operand);

/*
 * units.c. The parsers name @option and @text in a cli_usage_error() unless @text is a decimal
 * number, then perhaps a space and a unit, with a value from @min to @max.
 */

/* k, M and G are powers of 1000. */
uint64_t cli_parse_count(const char *option, const char *text, uint64_t min, uint64_t max);

/* Bytes. As for dd: k, K and KiB are 1024, kB is 1000, and so on up to E. Rounds up. */
uint64_t cli_parse_size(const char *option, const char *text, uint64_t min, uint64_t max);

/* Nanoseconds, from ns, us, µs, ms, s (the default), m, min or h. Rounds up. */
int64_t cli_parse_time(const char *option, const char *text, int64_t min, int64_t max);

struct cli_text {
	char text[32];
};

/*
 * ASCII with about three significant digits: "8 B", "64 KiB", "1.5 GiB"; "87.3 ns", "1.5 s". The
 * result lasts until the end of the statement: printf("%s\n", cli_format_size(bytes).text).
 */
struct cli_text cli_format_size(uint64_t bytes);
struct cli_text cli_format_time(double ns);

/* signals.c */

/*
 * Block the signals that ask a server to stop, and return them for the caller to wait for. That
 * takes SIGINT even in a script's background job, and respects nohup. Failed writes raise none.
 */
sigset_t cli_block_stop_signals(void);

/* clock.c */

/* The monotonic clock. */
int64_t cli_now_ns(void);

/* The time @ns from now; SHMBELL_FOREVER if that is out of range. */
int64_t cli_deadline(int64_t ns);

/* What is left until @deadline as a timeout for poll(): rounded up, -1 for SHMBELL_FOREVER. */
int cli_poll_ms(int64_t deadline);

#endif /* SHMBELL_CLI_H */
