/* The driver's own account of the work that it ran, which tests compare with a recording. */
#include "kfd.h"

#include <fcntl.h>
#include <stdio.h>

static pthread_once_t opened = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1;

/* What this queue has moved since its last line. */
static __thread const char *movement = "";
static __thread uint64_t moved_bytes;

static void open_log(void)
{
    const char *path = getenv("SIM_KFD_LOG");
    if (!path)
        return;
    file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (file < 0)
        UNSUPPORTED("cannot write %s", path);
}

void log_movement(const char *kind, uint64_t bytes)
{
    movement = kind;
    moved_bytes += bytes;
}

void log_work(const char *symbol)
{
    pthread_once(&opened, open_log);
    if (file >= 0) {
        /* A long line takes several writes. */
        pthread_mutex_lock(&lock);
        dprintf(file, "{\"symbol\":\"%s\",\"movement\":\"%s\",\"bytes\":%lu}\n", symbol, movement,
                moved_bytes);
        pthread_mutex_unlock(&lock);
    }
    movement = "";
    moved_bytes = 0;
}
