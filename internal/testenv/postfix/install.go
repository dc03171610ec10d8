package postfix

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/testcert"
)

// services is master.cf without the listener. Nothing runs in a chroot.
const services = `
pickup   unix       n - n 60    1 pickup
cleanup  unix       n - n -     0 cleanup
qmgr     unix       n - n 300   1 qmgr
tlsmgr   unix       - - n 1000? 1 tlsmgr
rewrite  unix       - - n -     - trivial-rewrite
bounce   unix       - - n -     0 bounce
defer    unix       - - n -     0 bounce
trace    unix       - - n -     0 bounce
flush    unix       n - n 1000? 0 flush
proxymap unix       - - n -     - proxymap
smtp     unix       - - n -     - smtp
relay    unix       - - n -     - smtp
showq    unix       n - n -     - showq
error    unix       - - n -     - error
retry    unix       - - n -     - error
discard  unix       - - n -     - discard
virtual  unix       - n n -     - virtual
anvil    unix       - - n -     1 anvil
scache   unix       - - n -     1 scache
tlsproxy unix       - - n -     0 tlsproxy
postlog  unix-dgram n - n -     1 postlogd
`

// install creates the instance's folders and settings.
func (p *Instance) install(opts Options) error {
	owner, err := user.Lookup("postfix")
	if err != nil {
		return fmt.Errorf("%w: apt-get install postfix", err)
	}
	if err := p.makeFolders(owner); err != nil {
		return err
	}
	if p.Addr, p.releaseAddr, err = testenv.ReserveAddr(); err != nil {
		return err
	}
	if p.Cert, err = testcert.Write(p.ConfigDir, "localhost", "127.0.0.1", Hostname); err != nil {
		return err
	}
	p.settings = p.baseSettings()
	return errors.Join(
		p.writeConfig("master.cf", p.Addr+" inet n - n - - smtpd"+services),
		p.setUpServer(opts),
		p.setUpDelivery(opts),
		p.writeSettings(opts.Settings),
	)
}

func (p *Instance) makeFolders(owner *user.User) error {
	uid, err := strconv.Atoi(owner.Uid)
	if err != nil {
		return err
	}
	err = os.Chmod(p.Dir, 0o755)
	for _, name := range []string{"etc", "etc/sasl", "queue", "queue/pid", "mail"} {
		path := filepath.Join(p.Dir, name)
		err = errors.Join(err, os.Mkdir(path, 0o755), os.Chmod(path, 0o755))
	}
	for name := range strings.FieldsSeq(`../data active bounce corrupt defer deferred flush hold
		incoming maildrop private public saved trace`) {
		path := filepath.Join(p.Dir, "queue", name)
		err = errors.Join(err, os.Mkdir(path, 0o755), os.Chmod(path, 0o755), os.Chown(path, uid, -1))
	}
	return errors.Join(err, os.Chown(filepath.Join(p.Dir, "mail"), nobody, nobody))
}

// nobody owns the maildir.
const nobody = 65534

func (p *Instance) baseSettings() map[string]string {
	return map[string]string{
		"compatibility_level":   "3.6",
		"queue_directory":       filepath.Join(p.Dir, "queue"),
		"data_directory":        filepath.Join(p.Dir, "data"),
		"maillog_file":          filepath.Join(p.Dir, "maillog"),
		"maillog_file_prefixes": p.Dir,
		"myhostname":            Hostname,
		"mydestination":         "",
		"mynetworks":            "127.0.0.0/8",
		"inet_interfaces":       "127.0.0.1",
		"inet_protocols":        "ipv4",
		"alias_maps":            "",
		"alias_database":        "",
		"biff":                  "no",
		"in_flow_delay":         "0",
		"smtpd_peername_lookup": "no",
		// No DNS, and no system resolver either: a next hop is an IP address.
		"smtp_dns_support_level": "disabled",
		// Leave mail as it came, so that tests can compare it.
		"local_header_rewrite_clients": "",
		"message_drop_headers":         "",
	}
}

func (p *Instance) setUpServer(opts Options) error {
	if opts.TLS || len(opts.Users) > 0 {
		maps.Copy(p.settings, map[string]string{
			"smtpd_tls_security_level":  "may",
			"smtpd_tls_chain_files":     p.Cert.KeyFile + "," + p.Cert.CertFile,
			"smtpd_tls_received_header": "yes",
		})
	}
	if len(opts.Users) == 0 {
		return nil
	}
	maps.Copy(p.settings, map[string]string{
		"smtpd_tls_security_level":        "encrypt",
		"smtpd_sasl_auth_enable":          "yes",
		"smtpd_sasl_local_domain":         Hostname,
		"smtpd_sasl_authenticated_header": "yes",
		"smtpd_relay_restrictions":        "permit_sasl_authenticated,reject",
		"cyrus_sasl_config_path":          filepath.Join(p.ConfigDir, "sasl"),
	})
	passwords := filepath.Join(p.ConfigDir, "sasl", "passwords")
	for name, password := range opts.Users {
		add := exec.Command(locate("saslpasswd2"), "-c", "-p", "-f", passwords, "-u", Hostname, name)
		add.Stdin = strings.NewReader(password)
		if output, err := add.CombinedOutput(); err != nil {
			return fmt.Errorf("saslpasswd2: %w: %s", err, output)
		}
	}
	return errors.Join(os.Chmod(passwords, 0o644), p.writeConfig("sasl/smtpd.conf",
		"pwcheck_method: auxprop\nauxprop_plugin: sasldb\nmech_list: PLAIN LOGIN\nsasldb_path: "+passwords+"\n"))
}

func (p *Instance) setUpDelivery(opts Options) error {
	if opts.Relay == "" {
		maps.Copy(p.settings, map[string]string{
			"virtual_mailbox_domains": "static:all",
			"virtual_mailbox_base":    filepath.Join(p.Dir, "mail"),
			"virtual_mailbox_maps":    "static:inbox/",
			"virtual_uid_maps":        "static:" + strconv.Itoa(nobody),
			"virtual_gid_maps":        "static:" + strconv.Itoa(nobody),
		})
		return nil
	}
	host, port, err := net.SplitHostPort(opts.Relay)
	if err != nil {
		return err
	}
	p.settings["relayhost"] = "[" + host + "]:" + port
	if opts.RelayTLS || opts.RelayUser != "" {
		p.settings["smtp_tls_security_level"] = "encrypt"
	}
	if opts.RelayUser != "" {
		maps.Copy(p.settings, map[string]string{
			"smtp_sasl_auth_enable":      "yes",
			"smtp_sasl_security_options": "noanonymous",
			"smtp_sasl_password_maps":    "static:{" + opts.RelayUser + ":" + opts.RelayPassword + "}",
		})
	}
	return nil
}

func (p *Instance) writeSettings(changes map[string]string) error {
	maps.Copy(p.settings, changes)
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(p.settings)) {
		fmt.Fprintf(&text, "%s = %s\n", name, p.settings[name])
	}
	return p.writeConfig("main.cf", text.String())
}

// writeConfig backdates the file, as Postfix waits for a fresh one to settle.
func (p *Instance) writeConfig(name, text string) error {
	path, past := filepath.Join(p.ConfigDir, name), time.Now().Add(-time.Minute)
	return errors.Join(os.WriteFile(path, []byte(text), 0o644), os.Chmod(path, 0o644), os.Chtimes(path, past, past))
}
