// Checks Verbatim's keys, checkpoints and proofs with the code of Go's checksum database.
//
//	sumdb generate NAME                 prints a private and a public key
//	sumdb checkpoint KEY FILE ENTRIES   checks a checkpoint against the tree that it builds from a ledger's entries
//	sumdb proof KEY FILE                checks a proof, and prints its entry
//	sumdb growth KEY OLD REQUEST        checks that a request to a witness extends an older checkpoint
package main

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func read(path string) string {
	return string(must(os.ReadFile(path)))
}

func number(text, prefix string) int64 {
	return must(strconv.ParseInt(strings.TrimPrefix(text, prefix), 10, 64))
}

func hashes(lines []string) (path []tlog.Hash) {
	for _, line := range lines {
		path = append(path, must(tlog.ParseHash(line)))
	}
	return path
}

func open(key, checkpoint string) tlog.Tree {
	opened := must(note.Open([]byte(checkpoint), note.VerifierList(must(note.NewVerifier(key)))))
	lines := strings.Split(opened.Text, "\n")
	return tlog.Tree{N: number(lines[1], ""), Hash: must(tlog.ParseHash(lines[2]))}
}

// The lines before the blank one, and the checkpoint after it.
func openAfterLines(key, path string) ([]string, tlog.Tree) {
	front, checkpoint, _ := strings.Cut(read(path), "\n\n")
	return strings.Split(front, "\n"), open(key, checkpoint)
}

func root(entries []string) tlog.Hash {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (found []tlog.Hash, _ error) {
		for _, index := range indexes {
			found = append(found, stored[index])
		}
		return found, nil
	})
	for index, entry := range entries {
		stored = append(stored, must(tlog.StoredHashes(int64(index), []byte(entry), reader))...)
	}
	return must(tlog.TreeHash(int64(len(entries)), reader))
}

func main() {
	key := os.Args[2]
	switch os.Args[1] {
	case "generate":
		private, public, err := note.GenerateKey(rand.Reader, os.Args[2])
		check(err)
		fmt.Println(private, public)
	case "checkpoint":
		tree := open(key, read(os.Args[3]))
		if root(strings.SplitAfter(read(os.Args[4]), "\n")[:tree.N]) != tree.Hash {
			check(fmt.Errorf("the entries have another root"))
		}
		fmt.Println(tree.N)
	case "proof":
		lines, tree := openAfterLines(key, os.Args[3])
		entry := must(base64.StdEncoding.DecodeString(strings.TrimPrefix(lines[1], "extra ")))
		check(tlog.CheckRecord(hashes(lines[3:]), tree.N, tree.Hash, number(lines[2], "index "), tlog.RecordHash(entry)))
		fmt.Print(string(entry))
	case "growth":
		old := open(key, read(os.Args[3]))
		lines, tree := openAfterLines(key, os.Args[4])
		check(tlog.CheckTree(hashes(lines[1:]), tree.N, tree.Hash, number(lines[0], "old "), old.Hash))
	default:
		check(fmt.Errorf("unknown command"))
	}
}
