// Makes the system calls that the watcher's tests need. The first argument names the case.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE(name) if (!strcmp(argv[1], name))
#define FAILS(call, code) if ((call) != -1 || errno != (code)) return fprintf(stderr, "%s: %m\n", #call), 1

extern char **environ;
static char *TRUE[] = {"true", "x", NULL};
static char stack[1 << 16];

static void *exec_true(void *unused) { execv("/bin/true", TRUE); return unused; }
static void *spawn_true(void *unused) {
    pid_t child;
    posix_spawn(&child, "/nowhere/true", NULL, NULL, TRUE, environ);
    posix_spawn(&child, "/bin/true", NULL, NULL, TRUE, environ);
    waitpid(child, NULL, 0);
    return unused;
}
static int idle(void *unused) { return usleep(200000); }
static void in_thread(void *(*run)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, run, NULL);
    pthread_join(thread, NULL);
}

static int is_asleep(pid_t process) {
    char path[32], line[64] = "";
    sprintf(path, "/proc/%d/stat", process);
    int file = open(path, O_RDONLY);
    if (read(file, line, sizeof line - 1) <= 0) _exit(1);
    close(file);
    return strstr(line, ") S ") != NULL;
}

// Waits in a call that is not watched, and is killed once the watcher has seen that.
static void die_after_a_sweep(void) {
    pid_t parent = getpid();
    if (fork()) pause();
    while (!is_asleep(parent)) usleep(1000);
    // Of two watched calls more than `SWEEP_INTERVAL` apart, one is followed by a sweep. A third waits for that to end.
    syscall(SYS_set_tid_address, NULL);
    usleep(100000);
    syscall(SYS_set_tid_address, NULL);
    syscall(SYS_set_tid_address, NULL);
    _exit(kill(parent, SIGKILL));
}

static int denied(void) {
    int pair[2];
    struct sock_filter allow = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {1, &allow};
    pipe(pair);
    FAILS(syscall(SYS_io_uring_setup, 1, NULL), ENOSYS);
    FAILS(syscall(SYS_keyctl, -1), ENOSYS);
    FAILS(syscall(SYS_add_key, NULL, NULL, NULL, 0, 0), ENOSYS);
    FAILS(socket(AF_VSOCK, SOCK_STREAM, 0), EAFNOSUPPORT);
    FAILS(syscall(SYS_socket, AF_PACKET | 1L << 32, SOCK_RAW, 0), EAFNOSUPPORT);
    FAILS(ioctl(pair[0], TIOCSTI, "x"), EPERM);
    FAILS(syscall(SYS_ioctl, pair[0], TIOCSTI | 1L << 32, "x"), EPERM);
    FAILS(ioctl(pair[0], TIOCLINUX, "x"), EPERM);
    FAILS(ioctl(pair[0], TCGETS, stack), ENOTTY);
    FAILS(prctl(PR_SET_MM, PR_SET_MM_MAP_SIZE, stack, 0, 0), EPERM);
    FAILS(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, NULL), EBUSY);
#ifdef __x86_64__
    FAILS(syscall(SYS_getpid | 0x40000000), ENOSYS);
    // A kernel without 32-bit calls kills the child instead.
    int status;
    if (!fork()) {
        int result = 20;
        __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11");
        _exit(result != -ENOSYS);
    }
    if (wait(&status) < 0 || (WIFEXITED(status) && WEXITSTATUS(status))) return 1;
#endif
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter) || unshare(CLONE_FS) ||
           socketpair(AF_UNIX, SOCK_STREAM, 0, pair) || socket(AF_NETLINK, SOCK_RAW, 0) < 0;
}

static int reach(int tcp_port, int udp_port) {
    struct sockaddr_in to = {AF_INET, htons(tcp_port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_un path = {AF_UNIX, "no-socket"};
    int udp = socket(AF_INET, SOCK_DGRAM, 0);
    if (connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&to, sizeof to)) return 1;
    to.sin_port = htons(udp_port);
    sendto(udp, "a", 1, 0, (void *)&to, sizeof to);
    connect(udp, (void *)&to, sizeof to);
    send(udp, "b", 1, 0);
    connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&path, sizeof path);
    return 0;
}

int main(int argc, char **argv) {
    CASE("denied") return denied();
    CASE("reach") return reach(atoi(argv[2]), atoi(argv[3]));
    CASE("thread-exec") in_thread(exec_true);
    CASE("thread-spawn") in_thread(spawn_true);
    CASE("fexecve") fexecve(open("/bin/true", O_RDONLY | O_CLOEXEC), TRUE, environ);
    CASE("execveat") syscall(SYS_execveat, open("/bin", O_PATH), "true", TRUE, environ, 0);
    CASE("through-proc") chdir("/bin"), execv("/proc/self/cwd/true", TRUE);
    CASE("no-arguments") syscall(SYS_execve, "/bin/true", NULL, NULL);
    CASE("undumpable") prctl(PR_SET_DUMPABLE, 0), exec_true(NULL);
    CASE("odd-name") prctl(PR_SET_NAME, "\xff) Z 1\nTgid: 1"), in_thread(exec_true);
    CASE("fail") {
        execv("/nowhere/true", TRUE);
        execv("/dev/null", TRUE);
        syscall(SYS_execve, 1, 1, 1);
        return 3;
    }
    CASE("miss") execv("/nowhere/true", TRUE);
    CASE("fail-and-wait") execv("/dev/null", TRUE), die_after_a_sweep();
    CASE("fixed-addresses") personality(ADDR_NO_RANDOMIZE), execv(argv[2], argv + 2);
    // Each exec leaves the same image, and the old memory lives on in another process.
    CASE("again") if (argv[2][0]-- > '0') clone(idle, stack + sizeof stack, CLONE_VM, NULL), execv(argv[0], argv);
    CASE("chain") {
        char left[16];
        sprintf(left, "%d", atoi(argv[2]) - 1);
        if (atoi(argv[2])) execl(argv[0], argv[0], "chain", left, NULL);
    }
    CASE("huge") {
        char *word = memset(calloc(100001, 1), 'a', 100000);
        execl("/bin/true", "true", word, word, word, word, NULL);
    }
    return 0;
}
