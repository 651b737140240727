/*
 * mm_door.h - a process's socket in a shared directory, for peers in other network namespaces.
 *
 * A door is a second way to the agent. It is a file, so a killed process leaves it behind; whoever
 * next finds it dead removes it. Every call here is thread-safe.
 */
#ifndef UCT_MM_DOOR_H
#define UCT_MM_DOOR_H

#include "mm_socket.h"

#include <sys/un.h>

#define UCT_MM_DOOR_PATH_MAX sizeof(((struct sockaddr_un *)NULL)->sun_path)

/** Returns this process's door in @a dir, or -1, having logged why at the diag level. */
int uct_mm_door_open(const char *dir, uct_mm_process_t process);

void uct_mm_door_close(int fd, uct_mm_process_t process);

/** For a forked child, which leaves the file to its parent. */
void uct_mm_door_forget(void);

/** Where the door of @a process would be. False unless this process has one itself. */
bool uct_mm_door_address(uct_mm_process_t process, struct sockaddr_un *addr);

/** Removes the doors that this user's dead processes on this host have left in @a dir. */
void uct_mm_door_clear_dead(const char *dir);

#endif
