/*
 * info.h - the parts of ucx_info's output, and the two forms that they are written in.
 *
 * As text, all but the settings are comments, so that any output is a valid ucx.conf. As JSON, a
 * label becomes a key: lower case, with an underscore for each space.
 */
#ifndef INFO_INFO_H
#define INFO_INFO_H

#include <tools/common/tool.h>
#include <ucp/api/ucp.h>

#include <sys/types.h>

/** Whether the output is JSON. The caller opens and closes the document. */
extern bool info_json;

/** Starts a group of facts, named unless it is in a list. As text, labels are @a width wide. */
void info_open(const char *label, int width);
void info_open_list(const char *label);
void info_close(void);

void info_text(const char *label, const char *format, ...) UCS_F_PRINTF(2, 3);
void info_number(const char *label, double value, const char *unit);
/** A size that must not be exceeded; null in JSON if there is no limit. */
void info_limit(const char *label, size_t bytes);

void info_print_version(void);
void info_print_build(void);
void info_print_system(void);
void info_print_topology(void);

/** @a transport is NULL for all. Returns false if something could not be opened. */
bool info_print_devices(const char *transport);

/** @a filter is NULL, or text that a name must contain. */
void info_print_settings(ucs_config_print_flags_t flags, const char *filter);

typedef enum {
    INFO_PEER_SELF,
    INFO_PEER_SAME_HOST,
    INFO_PEER_OTHER_HOST
} info_peer_t;

/** Which UCP objects to create and describe. */
typedef struct {
    bool context, worker, endpoint;
    const char *memory; /**< A size, or NULL. */
    ucp_params_t params;
    const char *transports; /**< Replaces UCX_TLS unless NULL. */
    ucp_err_handling_mode_t err_mode;
    info_peer_t peer;
} info_ucp_options_t;

void info_print_ucp(const info_ucp_options_t *options);

/** Which running processes to look into. */
typedef struct {
    pid_t *pids;
    size_t num_pids; /**< 0 for all of the user's. */
    unsigned watch;  /**< Seconds between reports, or 0 for one report. */
} info_status_options_t;

/** Writes a whole document. Returns false if something looks wrong. */
bool info_print_status(const info_status_options_t *options);

/** Returns false if it found a problem. */
bool info_doctor(void);

#endif
