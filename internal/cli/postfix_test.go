package cli_test

import (
	"encoding/json"
	"fmt"
	"net/smtp"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/mailqueued/internal/testenv"
	"example.com/mailqueued/internal/testenv/daemon"
	"example.com/mailqueued/internal/testenv/postfix"
)

// A queueServer is Postfix or our daemon, with its own mailq.
type queueServer struct {
	smtp string
	// run takes the arguments of postqueue or postsuper, and does the same.
	run func(args ...string) string
}

// TestMailqMatchesPostfix gives both servers the same mail and the same next hop.
// Their listings must agree in every byte but IDs, sizes, times and the wording
// of reasons, and those must stand in the same columns.
func TestMailqMatchesPostfix(t *testing.T) {
	t.Parallel()
	nextHop := newWorld(t).sink.Addr
	theirs := postfix.Start(t, postfix.Options{Relay: nextHop})
	ours := daemon.Start(t, daemon.Options{Args: []string{"--relay", nextHop, "--retry", "1h"}})

	want := listings(t, queueServer{theirs.Addr, func(args ...string) string {
		program := "postqueue"
		if args[0] == "-h" {
			program = "postsuper"
		}
		output, err := theirs.Run(program, args...)
		if err != nil {
			t.Fatal(err)
		}
		return output
	}})
	got := listings(t, queueServer{ours.SMTP, func(args ...string) string {
		if args[0] == "-h" {
			args[0] = "hold"
		} else {
			args = append([]string{"mailq"}, args...)
		}
		cmd := exec.Command(testenv.Binary(t, "mailqueue"), args...)
		cmd.Env = append(daemon.Environ(), ours.ClientEnv()...)
		output, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return string(output)
	}})
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("ours:\n%s\nPostfix's:\n%s", got[i], want[i])
		}
	}
}

// listings returns both forms of mailq for no mail, one, and one in each state.
func listings(t *testing.T, server queueServer) []string {
	var all []string
	list := func() { all = append(all, maskText(t, server.run("-p")), maskJSON(server.run("-j"))) }
	submit := func(queue, from string, to ...string) (id string) {
		if err := smtp.SendMail(server.smtp, nil, from, to, []byte("Subject: Test\r\n\r\n"+strings.Repeat("Text.\r\n", 200))); err != nil {
			t.Fatal(err)
		}
		testenv.Eventually(t, "the mail to be "+queue, func() bool {
			for line := range strings.Lines(server.run("-j")) {
				var mail struct {
					Queue string `json:"queue_name"`
					ID    string `json:"queue_id"`
				}
				if json.Unmarshal([]byte(line), &mail) == nil && mail.Queue == queue && strings.Contains(line, to[0]) {
					id = mail.ID
				}
			}
			return id != ""
		})
		return id
	}
	list()
	held := submit("deferred", "ann@example.com", "later@example.org")
	list()
	server.run("-h", held)
	submit("deferred", "", "garish@example.net", "later@example.net")
	submit("active", "shop@example.com", "slow@example.com", "zoe@example.com")
	list()
	return all
}

var (
	entryLine  = regexp.MustCompile(`(?m)^([0-9A-F]+)([*! ]?)( *)(\d+) [A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d`)
	reasonLine = regexp.MustCompile(`(?m)^ *\(.*\)$`)
	totalLine  = regexp.MustCompile(`(?m)^-- (\d+) Kbytes`)
)

func maskText(t *testing.T, listing string) string {
	bytes := 0
	listing = entryLine.ReplaceAllStringFunc(listing, func(line string) string {
		parts := entryLine.FindStringSubmatch(line)
		size, _ := strconv.Atoi(parts[4])
		bytes += size
		// Postfix's IDs grow with inode numbers, and push the rest to the right.
		overflow := max(len(parts[1]+strings.TrimSpace(parts[2]))-11, 0)
		return fmt.Sprintf("ID%s SIZE TIME-to-column-%d", strings.TrimSpace(parts[2]), len(line)-overflow)
	})
	listing = reasonLine.ReplaceAllStringFunc(listing, func(line string) string {
		return fmt.Sprintf("(REASON, aligned: %t)", len(line) == max(78, len(strings.TrimSpace(line))))
	})
	if total := totalLine.FindStringSubmatch(listing); total != nil && total[1] != strconv.Itoa(bytes/1024) {
		t.Errorf("%d bytes are not %s Kbytes", bytes, total[1])
	}
	title, rest, _ := strings.Cut(totalLine.ReplaceAllString(listing, "-- N Kbytes"), "\n")
	return title + "\n" + sorted(rest, "\n\n")
}

func maskJSON(listing string) string {
	listing = regexp.MustCompile(`("(?:queue_id|delay_reason)": )"(\\.|[^"])+"`).ReplaceAllString(listing, "${1}TEXT")
	return sorted(regexp.MustCompile(`: [1-9]\d*`).ReplaceAllString(listing, ": NUMBER"), "\n")
}

// sorted orders the entries of a listing, which Postfix gives as its folders have them.
func sorted(text, separator string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(text, separator)), separator)
}
