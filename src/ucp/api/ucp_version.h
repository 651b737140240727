/* ucp_version.h - the version of the UCP interface that these headers describe. */

#ifndef UCP_API_UCP_VERSION_H
#define UCP_API_UCP_VERSION_H

/* Build systems read these two lines as text, and expect each to end with its number. */

/** First number of the version */
#define UCP_API_MAJOR 1
/** Second number */
#define UCP_API_MINOR 22

#define UCP_VERSION_MAJOR_SHIFT 24 /**< Where UCP_VERSION() puts the first */
#define UCP_VERSION_MINOR_SHIFT 16 /**< Where it puts the second */

/** A version as one integer, to compare with UCP_API_VERSION in `#if`. */
#define UCP_VERSION(major, minor) \
    (((major) << UCP_VERSION_MAJOR_SHIFT) | ((minor) << UCP_VERSION_MINOR_SHIFT))

/** This version, as UCP_VERSION() encodes it. */
#define UCP_API_VERSION UCP_VERSION(UCP_API_MAJOR, UCP_API_MINOR)

#endif
