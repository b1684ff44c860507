-- Each part of a frame with several has a row of its own, which names the frame's row.
ALTER TABLE decisions ADD frame INTEGER;
CREATE INDEX by_frame ON decisions (frame) WHERE frame IS NOT NULL;
DROP TRIGGER decided;
ALTER TABLE minutes RENAME TO old_minutes;
CREATE TABLE minutes (
    minute INTEGER, outcome TEXT, crowded INTEGER, count INTEGER NOT NULL,
    PRIMARY KEY (minute, outcome, crowded)) WITHOUT ROWID;
INSERT INTO minutes SELECT minute, decision, 0, count FROM old_minutes;
DROP TABLE old_minutes;
CREATE TABLE frames AS SELECT count(*) AS count FROM decisions;
CREATE TRIGGER decided AFTER INSERT ON decisions BEGIN
    INSERT INTO minutes VALUES (new.time / 60000, new.decision, new.frame IS NOT NULL, 1)
    ON CONFLICT (minute, outcome, crowded) DO UPDATE SET count = count + 1;
    UPDATE frames SET count = count + 1 WHERE new.frame IS NULL;
END;
INSERT INTO decisions SELECT NULL, time, part_id, NULL, model,
    json_extract(value, '$.decision'), json_extract(value, '$.label'), value, d.id
    FROM decisions d, json_each(fields, '$.parts') WHERE decision = 'multiple' ORDER BY d.id;
UPDATE decisions SET fields = json_set(fields, '$.parts', json('[]'))
    WHERE decision = 'multiple';

-- The parts that wait for a person or have a label. `totals` counts them, and sizes the images.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY, image INTEGER NOT NULL, kind INTEGER NOT NULL, embedding BLOB);
CREATE INDEX by_queue ON reviews (kind);
CREATE INDEX by_image ON reviews (image, kind);
DROP TRIGGER kept;
DROP TRIGGER moved;
DROP TRIGGER dropped;
UPDATE totals SET count = 0;
CREATE TRIGGER kept AFTER INSERT ON images BEGIN
    UPDATE totals SET size = size + new.size WHERE kind = new.kind;
END;
CREATE TRIGGER moved AFTER UPDATE ON images BEGIN
    UPDATE totals SET size = size - old.size WHERE kind = old.kind;
    UPDATE totals SET size = size + new.size WHERE kind = new.kind;
END;
CREATE TRIGGER dropped AFTER DELETE ON images BEGIN
    UPDATE totals SET size = size - old.size WHERE kind = old.kind;
    DELETE FROM contents WHERE id = old.id;
    DELETE FROM reviews WHERE image = old.id;
END;
CREATE TRIGGER queued AFTER INSERT ON reviews BEGIN
    UPDATE totals SET count = count + 1 WHERE kind = new.kind;
    UPDATE images SET kind = new.kind WHERE id = new.image AND kind < new.kind;
END;
CREATE TRIGGER answered AFTER UPDATE OF kind ON reviews BEGIN
    UPDATE totals SET count = count + (kind = new.kind) - (kind = old.kind);
    UPDATE images SET kind = (SELECT max(kind) FROM reviews WHERE image = new.image)
    WHERE id = new.image;
END;
CREATE TRIGGER unqueued AFTER DELETE ON reviews BEGIN
    UPDATE totals SET count = count - 1 WHERE kind = old.kind;
END;
INSERT INTO reviews SELECT id, id, kind, embedding FROM images JOIN contents USING (id)
    WHERE kind > 0;
INSERT INTO reviews SELECT d.id, frame, 1, NULL FROM decisions d JOIN images i ON i.id = frame
    WHERE decision = 'reject';

-- Within a run of rows the time never falls. A clock that is set back starts another.
CREATE TABLE runs (first INTEGER PRIMARY KEY);
INSERT INTO runs SELECT 0 UNION SELECT id FROM (
    SELECT id, time < lag(time) OVER (ORDER BY id) AS is_back FROM decisions) WHERE is_back;
CREATE TRIGGER set_back BEFORE INSERT ON decisions
WHEN new.time < (SELECT time FROM decisions ORDER BY id DESC LIMIT 1) BEGIN
    INSERT INTO runs SELECT max(id) + 1 FROM decisions;
END;

ALTER TABLE labels ADD key TEXT NOT NULL DEFAULT '';
CREATE INDEX by_class ON labels (label);
ALTER TABLE models ADD deleted INTEGER NOT NULL DEFAULT 0;
ALTER TABLE watched ADD content TEXT;
CREATE INDEX by_content ON watched (content);
CREATE TABLE alarms (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL, name TEXT NOT NULL, since TEXT NOT NULL,
    until TEXT, message TEXT NOT NULL, cause TEXT NOT NULL, UNIQUE (name, since));
-- Whatever else must outlive a restart, as JSON.
CREATE TABLE memory (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
