/* version.h - the version of the UCT interface that these headers describe. */

#ifndef UCT_API_VERSION_H
#define UCT_API_VERSION_H

/* Build systems read these lines as text, and expect each to end with its value. */

/** First number of the version */
#define UCT_VERNO_MAJOR 1
/** Second number */
#define UCT_VERNO_MINOR 22
/** Third number */
#define UCT_VERNO_PATCH 0
/** Suffix of a pre-release */
#define UCT_VERNO_EXTRA ""
/** All of them, as text */
#define UCT_VERNO_STRING "1.22.0"

#define UCT_MINOR_BIT 16UL /**< Where UCT_VERSION() puts the minor number */
#define UCT_MAJOR_BIT 24UL /**< Where it puts the major number */

/** A version as one integer, to compare with UCT_API in `#if`. */
#define UCT_VERSION(major, minor) (((major) << UCT_MAJOR_BIT) | ((minor) << UCT_MINOR_BIT))

/** This version, as UCT_VERSION() encodes it. */
#define UCT_API UCT_VERSION(1L, 22L)

#endif
