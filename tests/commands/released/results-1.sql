BEGIN TRANSACTION;
CREATE TABLE results (
    key TEXT, attempt INTEGER, stored_at REAL, time_limit REAL, result TEXT, log TEXT,
    PRIMARY KEY (key, attempt)
);
INSERT INTO "results" VALUES('97e35533a2a896e372053d60',1,1.79826244428397464753e+09,300.0,'{"case":"toy[a]","outcome":"pass","signature":"","message":"","error":0.0,"limit":0.00001,"cached":false,"seconds":0.02703709799970966,"adapters":[],"tensors":{},"series":{},"training":[],"reproduce":"","warnings":[],"cause":null,"expected":null,"file":null,"log_file":null}','');
INSERT INTO "results" VALUES('ed5733ddee80c0a87b42a5ad',1,1.79826244429721117021e+09,300.0,'{"case":"toy[b]","outcome":"pass","signature":"","message":"","error":0.0,"limit":0.00001,"cached":false,"seconds":0.032663729999512725,"adapters":[],"tensors":{},"series":{},"training":[],"reproduce":"","warnings":[],"cause":null,"expected":null,"file":null,"log_file":null}','');
INSERT INTO "results" VALUES('6cfce18ac906faa794c70189',1,1.79826244473408126825e+09,300.0,'{"case":"toy[a]","outcome":"mismatch","signature":"value off","message":"value off from step 1; is 2 times the right amount","error":1.0,"limit":0.00001,"cached":false,"seconds":0.022048009000172897,"adapters":[],"tensors":{},"series":{},"training":[],"reproduce":"","warnings":[],"cause":null,"expected":null,"file":null,"log_file":null}','');
INSERT INTO "results" VALUES('60f520f12bfcafc59a863aa9',1,1.79826244474606394764e+09,300.0,'{"case":"toy[b]","outcome":"pass","signature":"","message":"","error":0.0,"limit":0.00001,"cached":false,"seconds":0.03204925899990485,"adapters":[],"tensors":{},"series":{},"training":[],"reproduce":"","warnings":[],"cause":null,"expected":null,"file":null,"log_file":null}','');
INSERT INTO "results" VALUES('97e35533a2a896e372053d60',2,1.79826244499865889551e+09,300.0,'{"case":"toy[a]","outcome":"pass","signature":"","message":"","error":0.0,"limit":0.00001,"cached":false,"seconds":0.016029323999646294,"adapters":[],"tensors":{},"series":{},"training":[],"reproduce":"","warnings":[],"cause":null,"expected":null,"file":null,"log_file":null}','');
INSERT INTO "results" VALUES('6cfce18ac906faa794c70189',2,1.79826244525131273273e+09,300.0,'{"case":"toy[a]","outcome":"mismatch","signature":"value off","message":"value off from step 1; is 2 times the right amount","error":1.0,"limit":0.00001,"cached":false,"seconds":0.016475148000608897,"adapters":[],"tensors":{},"series":{},"training":[],"reproduce":"","warnings":[],"cause":null,"expected":null,"file":null,"log_file":null}','');
CREATE TABLE stacks (key TEXT PRIMARY KEY, versions TEXT);
INSERT INTO "stacks" VALUES('54445a0313d97fc702f70ce5','{"lib": "1.1", "numpy": "1.0", "setuptools": "1.0"}');
INSERT INTO "stacks" VALUES('87112f48938891be08827936','{"lib": "1.0", "numpy": "1.0", "setuptools": "1.0"}');
INSERT INTO "stacks" VALUES('562cf4dfc6d04e3f6ff2a575','{"lib": "1.1", "numpy": "1.0", "setuptools": "1.0"}');
COMMIT;
PRAGMA user_version = 1;
