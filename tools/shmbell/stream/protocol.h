/* SPDX-License-Identifier: MIT */
/*
 * A stream is a group of two whose common memory is a ring. The sender reads straight into it and
 * the receiver writes straight from it. Messages say how far each has come, and their ordering is
 * what hands a part of the ring from one to the other. They go to one generation of the other
 * rank, so a successor never takes part in its predecessor's stream.
 */
#ifndef SHMBELL_PROTOCOL_H
#define SHMBELL_PROTOCOL_H

enum stream_rank {
	STREAM_SENDER,
	STREAM_RECEIVER,
	STREAM_RANKS
};

/* Each message is one little-endian 64-bit value. */
enum stream_tag {
	STREAM_HELLO = 0x73747201, /* the ring's size: I have no partner yet */
	STREAM_POSITION, /* the bytes that I have read or written so far */
	STREAM_END, /* the same, and that is all of them */
	STREAM_FAILED, /* the errno of my read or write */
};

#endif /* SHMBELL_PROTOCOL_H */
