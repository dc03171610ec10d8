// Package testcert makes throw-away TLS certificates for tests and benchmarks.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// A Cert is a self-signed certificate, so CertFile also serves as a CA file.
type Cert struct {
	CertFile, KeyFile string
	Pair              tls.Certificate
}

// New makes a certificate in a temporary folder. See [Write].
func New(tb testing.TB, names ...string) *Cert {
	tb.Helper()
	cert, err := Write(tb.TempDir(), names...)
	if err != nil {
		tb.Fatal(err)
	}
	return cert
}

// Write makes a certificate for the given host names and IP addresses, by
// default those of loopback, and saves it in dir as cert.pem and key.pem.
func Write(dir string, names ...string) (*Cert, error) {
	if len(names) == 0 {
		names = []string{"localhost", "127.0.0.1", "::1"}
	}
	certPEM, keyPEM, err := generate(names)
	if err != nil {
		return nil, err
	}
	c := &Cert{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	c.Pair, err = tls.X509KeyPair(certPEM, keyPEM)
	return c, errors.Join(err, os.WriteFile(c.CertFile, certPEM, 0o644), os.WriteFile(c.KeyFile, keyPEM, 0o600))
}

// Server returns the settings of a server that presents the certificate.
func (c *Cert) Server() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Pair}}
}

// Client returns the settings of a client that trusts this certificate alone,
// and expects its first name.
func (c *Cert) Client() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(c.Pair.Leaf)
	return &tls.Config{RootCAs: roots, ServerName: c.Pair.Leaf.Subject.CommonName}
}

func generate(names []string) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: names[0]},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), err
}
