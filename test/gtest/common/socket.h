/*
 * socket.h - plain loopback sockets, for playing a stranger or a broken peer.
 */
#ifndef TEST_COMMON_SOCKET_H
#define TEST_COMMON_SOCKET_H

#include <arpa/inet.h>
#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <string>
#include <unistd.h>

/* 127.0.0.@a host */
inline sockaddr_in loopback(uint16_t port = 0, uint8_t host = 1)
{
    return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK - 1 + host)}};
}

class raw_socket
{
public:
    explicit raw_socket(int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) : fd(fd)
    {
        check(fd >= 0);
    }

    raw_socket(const raw_socket &) = delete;

    ~raw_socket()
    {
        close(fd);
    }

    raw_socket &connect(const sockaddr_in &address)
    {
        return check(::connect(fd, (const sockaddr *)&address, sizeof(address)) == 0);
    }

    raw_socket &bind(const sockaddr_in &address)
    {
        return check(::bind(fd, (const sockaddr *)&address, sizeof(address)) == 0);
    }

    raw_socket &listen()
    {
        return check(::listen(fd, 16) == 0);
    }

    sockaddr_in address() const
    {
        sockaddr_in result = {};
        socklen_t length   = sizeof(result);
        getsockname(fd, (sockaddr *)&result, &length);
        return result;
    }

    /* The other side may have hung up, which is not an error here. */
    raw_socket &send(const std::string &data)
    {
        ::send(fd, data.data(), data.size(), MSG_NOSIGNAL);
        return *this;
    }

    /* Adds what has come to "received", and tells whether the other side has hung up. */
    bool ended()
    {
        char buffer[4096];
        ssize_t length;
        while ((length = recv(fd, buffer, sizeof(buffer), MSG_DONTWAIT)) > 0) {
            received.append(buffer, length);
        }
        return (length == 0) || (errno != EAGAIN);
    }

    const int fd;
    std::string received;

private:
    raw_socket &check(bool success)
    {
        if (!success) {
            throw std::runtime_error(std::string("raw socket: ") + strerror(errno));
        }
        return *this;
    }
};

#endif
