CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time INTEGER NOT NULL, part_id TEXT, digest BLOB,
    model TEXT NOT NULL, decision TEXT NOT NULL, label TEXT, fields TEXT NOT NULL);
CREATE INDEX by_time ON decisions (time);
CREATE INDEX by_decision ON decisions (decision, time);
CREATE INDEX by_label ON decisions (label, time);
CREATE INDEX by_both ON decisions (label, decision, time);
CREATE INDEX by_model ON decisions (model, time);
CREATE UNIQUE INDEX by_part ON decisions (part_id, digest) WHERE part_id IS NOT NULL;

CREATE TABLE minutes (
    minute INTEGER, decision TEXT, count INTEGER NOT NULL,
    PRIMARY KEY (minute, decision)) WITHOUT ROWID;
CREATE TRIGGER decided AFTER INSERT ON decisions BEGIN
    INSERT INTO minutes VALUES (new.time / 60000, new.decision, 1)
    ON CONFLICT (minute, decision) DO UPDATE SET count = count + 1;
END;

-- The bytes lie apart, so that a change of kind does not rewrite them.
CREATE TABLE images (id INTEGER PRIMARY KEY, kind INTEGER NOT NULL, size INTEGER NOT NULL);
CREATE INDEX by_kind ON images (kind);
CREATE TABLE contents (id INTEGER PRIMARY KEY, embedding BLOB, data BLOB NOT NULL);
CREATE TABLE totals (kind INTEGER PRIMARY KEY, count INTEGER NOT NULL, size INTEGER NOT NULL);
INSERT INTO totals VALUES (0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 0, 0);
CREATE TRIGGER kept AFTER INSERT ON images BEGIN
    UPDATE totals SET count = count + 1, size = size + new.size WHERE kind = new.kind;
END;
CREATE TRIGGER moved AFTER UPDATE ON images BEGIN
    UPDATE totals SET count = count - 1, size = size - old.size WHERE kind = old.kind;
    UPDATE totals SET count = count + 1, size = size + new.size WHERE kind = new.kind;
END;
CREATE TRIGGER dropped AFTER DELETE ON images BEGIN
    UPDATE totals SET count = count - 1, size = size - old.size WHERE kind = old.kind;
    DELETE FROM contents WHERE id = old.id;
END;

CREATE TABLE labels (
    id INTEGER PRIMARY KEY, time INTEGER NOT NULL, audit INTEGER NOT NULL,
    answer TEXT NOT NULL, label TEXT);
CREATE TABLE models (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, time INTEGER NOT NULL,
    origin TEXT NOT NULL, comparison TEXT);
CREATE TABLE switches (time INTEGER NOT NULL, model TEXT NOT NULL, cause TEXT NOT NULL);
CREATE TABLE watched (path BLOB PRIMARY KEY, stamp TEXT NOT NULL) WITHOUT ROWID;
