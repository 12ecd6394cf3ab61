package bench

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pkg/sftp"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// route is a way to the peers' server, and its name in their ssh config.
type route string

const (
	relayed route = "relayed" // through a jump host, as Sluice goes through its hub
	direct  route = "direct"
)

// peers runs OpenSSH's tools against two private servers on loopback.
type peers struct {
	b           *testing.B
	way         way
	dir, config string
}

// Of OpenSSH's ciphers, this is the fastest on a processor with AES instructions.
const cipher = "aes128-gcm@openssh.com"

// startPeers puts each hop across line, if there is one.
func startPeers(b *testing.B, w way, line *proxy.Line) *peers {
	for _, program := range []string{"ssh", "scp", "rsync", "zstd", "tar", "bash"} {
		testkit.NeedProgram(b, program)
	}
	dir := testkit.TempDir(b)
	p := &peers{b, w, dir, filepath.Join(dir, "ssh_config")}
	for _, key := range []string{"host", "user"} {
		p.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, key))
	}
	testkit.WriteFile(b, dir+"/known", "peer "+testkit.ReadFile(b, dir+"/host.pub"))
	me, err := user.Current()
	testkit.Must(b, err)
	jump, server := p.serve(line), p.serve(line)
	testkit.WriteFile(b, p.config, fmt.Sprintf(`Host jump
	Port %s
Host relayed
	ProxyJump jump
Host *
	HostName 127.0.0.1
	Port %s
	User %s
	Ciphers %s
	IdentityFile %[5]s/user
	IdentitiesOnly yes
	IdentityAgent none
	HostKeyAlias peer
	UserKnownHostsFile %[5]s/known
	BatchMode yes
`, jump, server, me.Username, cipher, dir))
	return p
}

// serve starts an sshd, and returns the port that leads to it.
func (p *peers) serve(line *proxy.Line) string {
	sshd, port := testkit.NeedProgram(p.b, "sshd"), testkit.FreePort(p.b)
	config := filepath.Join(p.dir, "sshd-"+port)
	// With a home of its own, a session is not slowed by the user's start-up files.
	testkit.WriteFile(p.b, config, fmt.Sprintf(`ListenAddress 127.0.0.1:%s
HostKey %[2]s/host
AuthorizedKeysFile %[2]s/user.pub
AuthenticationMethods publickey
PermitOpen 127.0.0.1:*
PermitUserRC no
SetEnv HOME=%[2]s
StrictModes no
PidFile none
Ciphers %s
Subsystem sftp internal-sftp
`, port, p.dir, cipher))
	cmd := rig.Command(sshd, nil, "-D", "-e", "-f", config)
	if os.Geteuid() == 0 { // it wants /run/sshd, and gets a private one
		cmd = rig.Command(
			"sh",
			nil,
			append([]string{"-c", `mount -t tmpfs tmpfs /run && mkdir -m 755 /run/sshd && exec "$@"`, "sh"}, cmd.Args...)...)
		cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	}
	rig.Launch(p.b, cmd).AwaitLog("Server listening")
	if line != nil {
		_, port, _ = strings.Cut(proxy.StartSlow(p.b, "127.0.0.1:"+port, *line).Addr, ":")
	}
	return port
}

func (p *peers) run(program string, args ...string) {
	rig.Run(p.b, rig.Command(program, nil, args...)).OK()
}

func (p *peers) ends(via route, src, dst string) []string {
	return p.way.ends(src, dst, func(path string) string { return string(via) + ":" + path })
}

func (via route) label(tool string) string {
	if via == direct {
		return "`" + tool + "`, direct"
	}
	return "`" + tool + "`"
}

func (p *peers) scp(via route, flags ...string) contender {
	return contender{name: via.label("scp"), copy: func(src, dst string) {
		p.run("scp", append(append([]string{"-q", "-F", p.config}, flags...), p.ends(via, src, dst)...)...)
	}}
}

// connect opens a connection that later commands share, and returns the option by which they find it.
func (p *peers) connect(via route) (option string) {
	socket := filepath.Join(p.dir, string(via))
	rig.Launch(p.b, rig.Command("ssh", nil, "-F", p.config, "-N", "-M", "-S", socket, string(via)))
	testkit.Eventually(p.b, "ssh has connected", func() bool { return rig.Exists(socket) })
	return "-oControlPath=" + socket
}

// openSFTP starts a session of OpenSSH's SFTP server.
func (p *peers) openSFTP(via route) *sftp.Client {
	cmd := rig.Command("ssh", nil, "-F", p.config, "-s", string(via), "sftp")
	requests, err := cmd.StdinPipe()
	testkit.Must(p.b, err)
	replies, err := cmd.StdoutPipe()
	testkit.Must(p.b, err)
	rig.Launch(p.b, cmd)
	session, err := sftp.NewClientPipe(replies, requests)
	testkit.Must(p.b, err)
	return session
}

// openSCP is scp over a connection that is there already.
func (p *peers) openSCP(via route) contender {
	c := p.scp(via, p.connect(via))
	c.name += ", open connection"
	return c
}

func (p *peers) rsync(via route, flags ...string) contender {
	return contender{
		name: via.label(strings.Join(append([]string{"rsync -a"}, flags...), " ")),
		copy: func(src, dst string) {
			if info, err := os.Stat(src); err == nil && info.IsDir() {
				src += "/"
			}
			p.run("rsync", append(append([]string{"-a", "-e", "ssh -F " + p.config}, flags...), p.ends(via, src, dst)...)...)
		},
	}
}

func (p *peers) cat(via route) contender {
	script := map[way]string{in: `$ssh "cat >$2" <$1`, out: `$ssh "cat $1" >$2`}
	return p.shell(via, "ssh cat", script[p.way])
}

func (p *peers) tar(via route) contender {
	const pack, unpack = `tar -C $1 -cf - . | zstd -1 -q`, `mkdir $2 && zstd -d -q | tar -C $2 -xf -`
	script := map[way]string{in: pack + ` | $ssh "` + unpack + `"`, out: `$ssh "` + pack + `" | (` + unpack + `)`}
	return p.shell(via, "tar | zstd -1 | ssh", script[p.way])
}

// shell runs a script on the source and destination, whose paths need no quotes.
func (p *peers) shell(via route, name, script string) contender {
	script = fmt.Sprintf("ssh='ssh -F %s %s'; %s", p.config, via, script)
	return contender{
		name: via.label(name),
		copy: func(src, dst string) { p.run("bash", "-o", "pipefail", "-c", script, "bash", src, dst) },
	}
}

func once(c contender) contender {
	c.slow = true
	return c
}
