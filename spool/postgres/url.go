package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"example.com/mailqueued/scheduler"
)

const (
	defaultSchema   = "mailqueued"
	defaultTakeover = 20 * time.Second
	minTakeover     = time.Second
	maxTakeover     = time.Hour
	connectTimeout  = 5 * time.Second
)

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// A target is what a URL says.
type target struct {
	config   *pgx.ConnConfig
	schema   string
	takeover time.Duration
}

// parseURL reads a connection URL. Its errors quote no part of a URL that does
// not parse, since any part of that may be the password.
func parseURL(url string) (target, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	if scheme != "postgres" && scheme != "postgresql" {
		return target{}, errors.New("it must look like postgres://USER:PASSWORD@HOST:PORT/DATABASE")
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 && strings.ContainsAny(rest[:at], "@/?") {
		return target{}, errors.New(`"@", "/" and "?" in a name or password must be written as %40, %2F and %3F`)
	}
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return target{}, errors.New(parseFailure(err))
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.OnNotice = noteCancelledWait
	if config.ValidateConnect == nil { // of several hosts, only the primary will do
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	t := target{config: config, schema: cmp.Or(config.RuntimeParams["schema"], defaultSchema), takeover: defaultTakeover}
	if !schemaName.MatchString(t.schema) {
		return target{}, errors.New("schema must be up to 63 of a-z, 0-9 and _, and not start with a digit")
	}
	if text, ok := config.RuntimeParams["takeover"]; ok {
		t.takeover, err = scheduler.ParseDuration(text)
		if err != nil || t.takeover < minTakeover || t.takeover > maxTakeover {
			return target{}, fmt.Errorf("takeover must be a duration from 1s to 1h, such as %v", defaultTakeover)
		}
	}
	delete(config.RuntimeParams, "schema")
	delete(config.RuntimeParams, "takeover")
	return t, nil
}

// parseFailure keeps the driver's reason, and drops the URL and the details, which quote it.
func parseFailure(err error) string {
	parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return "a parameter has a bad value"
	}
	bare := *parseErr
	bare.ConnString = ""
	reason := strings.TrimPrefix(bare.Error(), "cannot parse ``: ")
	if strings.HasPrefix(reason, "failed to configure TLS") { // the details name a mode or a file
		return reason
	}
	reason, _, _ = strings.Cut(reason, " (")
	return reason
}
